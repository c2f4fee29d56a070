"""How busy the driver keeps simulated GPUs. Ray, Tune, Optuna, the store and MLflow are real."""

import json
import pickle
import random
import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from unittest.mock import patch

import numpy as np
from ray import tune

from benchmarks.common import in_new_process
from benchmarks.sleeper import Sleeper
from raysweep import Sweep, recipes
from raysweep.api.sweeping import run_sweep
from raysweep.cluster.devices import Devices
from raysweep.data.library import Library
from raysweep.recipes.demo import shrink
from raysweep.store import Store
from raysweep.sweep.plan import Plan
from raysweep.trial.trial import Trial
from raysweep.tune import searcher, tuner

EPOCHS = 10
SECONDS = 15  # measured from when every device has started


def busy_share(folder, devices, searched):
    library, store, rng = Library(), Store(folder), random.Random(0)
    trials = 40 * devices
    weights = (
        tune.uniform(0, 1) if searched else tune.grid_search(np.linspace(0, 1, trials).tolist())
    )
    config = shrink(recipes.lorot_ood()).set({"train.epochs": EPOCHS})
    sweep = Sweep(config, {"lorot.weight": weights}, maximize="val/auroc", trials=trials, seeds=1)

    def describe(job):
        result = Trial.plan(job.config, library).record("finished")
        result.metrics = {"val/auroc": rng.uniform(50, 100)}
        return job.config.effective() | {"job": pickle.dumps((result.stages[-1], EPOCHS, result))}

    processes, window, review = set(), [], searcher.PruningStopper.__call__

    def watch(stopper, trial_id, result):
        processes.add(result["pid"])
        if not window and len(processes) == devices:
            window.extend([time.time(), time.time() + SECONDS])
        if window and time.time() > window[1] + 1:
            stopper._searcher.scheduler.fatal_error = "The measurement is over"
        return review(stopper, trial_id, result)

    with (
        patch.object(Devices, "here", lambda: Devices(devices, devices, 0)),
        patch.object(tuner, "StageTrainable", Sleeper),
        patch.object(searcher, "tune_config", describe),
        patch.object(searcher.PruningStopper, "__call__", watch),
        redirect_stdout(StringIO()),
        redirect_stderr(StringIO()),
    ):
        run_sweep(Plan("simulated", sweep, library, store), None, dry_run=False)
    lines = (line for log in folder.glob("*.busy") for line in log.read_text().splitlines())
    spans = np.clip([json.loads(line) for line in lines], *window)
    return np.diff(spans).sum() / (devices * SECONDS)


def run(folder):
    yield "Devices", "Busy in a grid", "Busy in a search"
    for devices in (1, 8, 64):
        shares = (
            in_new_process(busy_share, folder / f"{devices}-{searched}", devices, searched)
            for searched in (False, True)
        )
        yield devices, *(f"{share:.1%}" for share in shares)
