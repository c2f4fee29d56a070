"""Whole commands as a user types them, on usual inputs and on ten times as much."""

import os
import random
import sys
from pathlib import Path
from unittest.mock import patch

import ray
from PIL import Image

from benchmarks.common import as_options, command_cost, write_noise
from raysweep.data.demo import DemoReader
from raysweep.search.connection import private_ray
from raysweep.search.devices import Devices
from raysweep.store import Store
from raysweep.store.records import Entry, SweepRecord


def store_ten_thousand_trials(store):
    """Made-up figures, under the names of a real sweep's, as a grid and as a search."""
    names = store.sweep("lorot_lambda-demo").entries[0].metrics
    for role, seeds in (("grid", 5), ("search", 1)):
        entries = [
            Entry(
                trial=str(n),
                stages=[str(n)],
                role=role if n >= seeds else "baseline",
                settings={"lorot.weight": n // seeds / 10_000},
                seed=n % seeds,
                status="finished",
                metrics={name: random.uniform(0, 100) for name in names},
            )
            for n in range(10_000)
        ]
        objectives = {"val/auroc": 1, "val/accuracy": 1}
        store.save_sweep(SweepRecord(name=role, objectives=objectives, config={}, entries=entries))


def write_files(folder, count):
    folder.mkdir()
    digits = [sample.content for sample in DemoReader("demo_digits").samples()]
    for n in range(count):
        Image.fromarray(digits[n % len(digits)]).save(folder / f"{n}.png")


def run(folder):
    def row(title, command, *more):
        seconds, megabytes = command_cost(folder, "raysweep", *command.split(), *more)
        return title, f"{seconds:.1f}", f"{megabytes:,}"

    yield "Command", "Seconds", "Memory, MB"
    yield row("`--help`", "--help")
    yield row("`lorot_lambda --demo`, 32 trials", "lorot_lambda --demo")
    yield row("The same again, which trains nothing", "lorot_lambda --demo")
    yield row("`leaderboard`", "leaderboard")
    yield row("`report`", "report")
    yield row("`export`", "export lorot_lambda-demo --out model")

    short = "lorot_lambda --demo --trials 2 --seeds 1 --store"
    yield row("The demo cut to 5 trials", short, folder / "local")
    with (
        patch.dict(os.environ, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}"),
        private_ray(Devices.here(), for_train=True),
    ):
        address = f"--address=http://{ray._private.worker.global_worker.node.webui_url}"
        yield row("The same as a job on a running cluster", short, folder / "job", address)

    yield row("`trial lorot_ood --demo`", "trial lorot_ood --demo --set seed=9")
    settings = {"model.backbone": "tiny", "train.epochs": 2, "data.ood": "none"}
    for count in (10_000, 100_000):
        write_noise(folder / f"noise{count}/train.parquet", count, 32)
        options = as_options(settings | {"data.source": f"noise{count}", "data.ood_val": "none"})
        yield row(f"`trial`, 2 epochs on {count:,} new images", "trial lorot_ood", *options)
    for count in (1, 10_000, 100_000):
        write_files(folder / f"files{count}", count)
        files = f"{count:,} file{'s' * (count > 1)}"
        yield row(f"`predict`, {files}", f"predict model files{count}")
        if count > 1:
            yield row(f"`data`, {files}", f"data files{count}")
    store_ten_thousand_trials(Store(folder / "runs"))
    yield row("`leaderboard`, 10,000 trials in 2,000 rows", "leaderboard grid")
    yield row("`leaderboard`, 10,000 trials in as many rows", "leaderboard search")
