"""Whole commands as a user types them, start-up included."""

import random
import subprocess
import sys
from time import perf_counter

from PIL import Image

from benchmarks.common import print_header, print_row
from raysweep.data.demo import DemoReader
from raysweep.store import Store
from raysweep.store.records import Entry, SweepRecord


def seconds(folder, *arguments):
    started = perf_counter()
    command = [sys.executable, "-m", "raysweep", *map(str, arguments)]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return perf_counter() - started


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


def run(folder, rounds):
    (folder / "images").mkdir()
    for copy in range(6):
        for sample in DemoReader("demo_digits").samples():
            Image.fromarray(sample.content).save(folder / f"images/{copy}-{sample.name}.png")
    print_header("Command", "Seconds")

    def show(command, note=""):
        print_row(f"`{command}`{note}", f"{seconds(folder, *command.split()):.1f}")

    show("--help")
    show("lorot_lambda --demo")
    show("lorot_lambda --demo", ", again")
    show("trial lorot_ood --demo --set seed=9")
    show("leaderboard")
    show("report")
    show("export lorot_lambda-demo --out model")
    show("predict model images/0-0.png")
    show("predict model images", ", 10,782 files")
    show("data images")
    store_ten_thousand_trials(Store(folder / "runs"))
    show("leaderboard grid", ", 10,000 trials in 2,000 rows")
    show("leaderboard search", ", 10,000 trials in as many rows")
