"""How busy the driver keeps simulated GPUs. Ray, Tune, Optuna, the store and MLflow are real."""

import json
import pickle
import random
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from io import StringIO
from unittest.mock import patch

import numpy as np
import typer
from ray import tune

from benchmarks.common import in_new_process
from benchmarks.sleeper import Sleeper
from raysweep import Sweep, recipes
from raysweep.api.sweeping import run_sweep
from raysweep.data.library import Library
from raysweep.recipes.demo import shrink
from raysweep.search import tuning
from raysweep.search.devices import Devices
from raysweep.search.plan import Plan
from raysweep.search.roster import Roster
from raysweep.search.station import Report
from raysweep.store import Store
from raysweep.training.loop import Progress
from raysweep.trial import Trial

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

    def describe(jobs):
        described = {}
        for job in jobs:
            result = Trial.plan(job.config, library).record("finished")
            result.metrics = {"val/auroc": rng.uniform(50, 100)}
            described[job.trial] = pickle.dumps((result.stages[-1], EPOCHS, result))
        return described

    stations, window, review = set(), [], Roster.review

    def watch(roster, station, report):
        stations.add(station)
        if not window and len(stations) == devices:
            window.extend([time.time(), time.time() + SECONDS])
        if window and time.time() > window[1] + 1:
            roster.agenda.fatal_error = "The measurement is over"
        outcomes = {trial: own and Progress(*own) for trial, own in report.outcomes.items()}
        return review(roster, station, Report(outcomes, 1))

    with (
        patch.object(Devices, "here", lambda: Devices(devices, devices, 0)),
        patch.multiple(tuning, _Runner=Sleeper, _pickled=describe),
        patch.object(Roster, "review", watch),
        redirect_stdout(StringIO()),
        redirect_stderr(StringIO()),
        suppress(typer.Exit),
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
