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


def run(folder):
    for source in ("pacs", "cifar100"):
        Library().dataset(source)
    options = as_options(SETTINGS)
    command_seconds(folder, "raysweep", "joint", "--dry-run", *options)  # decodes, for both alike
    our_seconds, ours = our_search(folder)
    their_seconds = command_seconds(folder, "benchmarks.stock_tune", "expert", "joint", *options)
    theirs = json.loads((folder / "results.json").read_text())

    def best(found, target):
        return max(score for score, _ in found[target])

    def times_to_a_score_that_both_reach(found):
        for target, trials in found.items():
            level = min(best(ours, target), best(theirs, target))
            yield min(seconds for score, seconds in trials if score >= level)

    # Our studies run side by side, and the expert's in turn.
    mine, other = (
        max(times_to_a_score_that_both_reach(ours)),
        sum(times_to_a_score_that_both_reach(theirs)),
    )
    yield "", "raysweep", "Expert"
    yield (
        "The whole search, s",
        f"{our_seconds:.0f}",
        f"{their_seconds:.0f} ({their_seconds / our_seconds:.2f}×)",
    )
    yield "Best score", *(f"{fmean(best(f, target) for target in f):.1f}" for f in (ours, theirs))
    yield "To an equally good answer, s", f"{mine:.0f}", f"{other:.0f} ({other / mine:.2f}×)"
