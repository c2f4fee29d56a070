"""The joint search on real images with a small network, beside the expert's search."""

import json
import time
from statistics import fmean

from benchmarks.common import as_options, command_seconds
from raysweep.data.library import Library
from raysweep.store import Store

SETTINGS = {
    "model.backbone": "tiny",
    "data.size": 32,
    "data.limit": 300,
    "train.epochs": 10,
    "train.batch_size": 16,
    "train.oracle": False,
    "pretrain.source": "cifar100",
    "pretrain.limit": 5000,
    "pretrain.epochs": 2,
}


def our_search(folder):
    """Its seconds, and for each target its finished trials' scores and times."""
    started = time.time()
    seconds = command_seconds(folder, "raysweep", "joint", "--seeds=1", *as_options(SETTINGS))
    store, found = Store(folder / "runs"), {}
    ended = {file.name.removesuffix(".json"): file.changed for file in store.files.list("trials")}
    sweep = store.sweep()
    for entry in sweep.entries:
        if entry.role == "search" and entry.status == "finished":
            score = fmean(entry.metrics[name] for name in sweep.objectives)
            found.setdefault(entry.target, []).append((score, ended[entry.trial] - started))
    return seconds, found


def mean_best(found):
    return f"{fmean(max(trials)[0] for trials in found.values()):.1f}"


def times_to(levels, found):
    for target, trials in found.items():
        yield min(seconds for score, seconds in trials if score >= levels[target])


def run(folder):
    for source in ("pacs", "cifar100"):
        Library().dataset(source)
    options = as_options(SETTINGS)
    command_seconds(folder, "raysweep", "joint", "--dry-run", *options)  # decodes, for both alike
    seconds, ours = our_search(folder)
    hindsight = "To a score that both reach, s"
    yield "Search", "Whole search, s", "Best score", hindsight, "raysweep to that score, s"
    yield "raysweep", f"{seconds:.0f}", mean_best(ours), "", ""
    for who, start in (("expert", 0.3), ("hasty", 0.1)):
        whole = command_seconds(folder, "benchmarks.stock_tune", who, "joint", *options)
        theirs = json.loads((folder / "results.json").read_text())
        levels = {target: min(max(ours[target])[0], max(theirs[target])[0]) for target in ours}
        # Our studies run side by side. The expert's run in turn, each stopped with hindsight.
        mine, other = max(times_to(levels, ours)), sum(times_to(levels, theirs))
        yield (
            f"Expert, pruning from {start}",
            f"{whole:.0f} ({whole / seconds:.2f}×)",
            mean_best(theirs),
            f"{other:.0f} ({other / mine:.2f}×)",
            f"{mine:.0f}",
        )
