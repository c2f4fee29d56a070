"""Whether pruning keeps the best settings: real learning curves, replayed through the pruner."""

import random
from collections import defaultdict
from statistics import fmean

from benchmarks import joint
from benchmarks.common import as_options, command_seconds
from raysweep.data.library import Library
from raysweep.leaderboard.selection import directions, kept_figures
from raysweep.search.space import Search
from raysweep.search.study import Study
from raysweep.store import Store

LAMBDA_SETTINGS = {
    "model.backbone": "tiny",
    "train.epochs": 20,
    "data.limit": 10000,
    "data.val_fraction": 0.1,
    "data.ood": "svhn",
    "data.ood_val": "cifar100",
}
UNPRUNED_JOINT = """
from dataclasses import replace
from raysweep.cli.loading import load_sweep
sweep = replace(load_sweep("joint"), prune_after=None, finalists=1, seeds=1)
"""
ORDERS = 100


def replay(trials, objectives, prune_after):
    """The trials that survive in this order, and the share of all epochs that is run."""
    study = Study(Search(lambda trial: {}), directions(objectives), 0, prune_after)
    survivors, shares = [], []
    for trial in trials:
        suggestion = study.enqueue({}, protected=False)
        epochs, keep = trial.config["train.epochs"], trial.config["train.keep"]
        for epoch in range(1, epochs + 1):
            values = list(kept_figures(trial.curves, objectives, epoch, keep).values())
            if study.should_prune(suggestion, epoch, epochs, values):
                break
        else:
            survivors.append(trial)
        shares.append(epoch / epochs)
    return survivors, fmean(shares)


def rows(title, store, role, objectives, default):
    def best(trials):
        return max(fmean(trial.metrics[name] for name in objectives) for trial in trials)

    searches = defaultdict(list)
    for entry in store.sweep().entries:
        if entry.role == role and entry.status == "finished":
            searches[entry.seed, entry.target].append(store.result(entry.trial))
    for prune_after in (0.1, 0.3, 0.5, 0.6):
        rng, losses, shares = random.Random(0), [], []
        for trials in [*searches.values()] * ORDERS:
            survivors, share = replay(rng.sample(trials, len(trials)), objectives, prune_after)
            losses.append(best(trials) - best(survivors))
            shares.append(share)
        yield (
            title,
            f"{prune_after}, the default" if prune_after == default else prune_after,
            f"{fmean(shares):.0%}",
            f"{fmean(loss == 0 for loss in losses):.1%}",
            f"{fmean(losses):.2f}",
            f"{max(losses):.2f}",
        )


def run(folder):
    for source in ("pacs", "cifar10", "cifar100", "svhn"):
        Library().dataset(source)
    yield "Search", "`prune_after`", "Epochs run", "Best kept", "Mean loss", "Worst loss"
    store, options = Store(folder / "runs"), as_options(LAMBDA_SETTINGS)
    command_seconds(folder, "raysweep", "lorot_lambda_grid", "--seeds=3", *options)
    for metric in ("val/accuracy", "val/auroc"):
        yield from rows(f"λ, by `{metric}`", store, "grid", [metric], default=0.6)
    (folder / "unpruned.py").write_text(UNPRUNED_JOINT)
    command_seconds(folder, "raysweep", "unpruned.py", *as_options(joint.SETTINGS))
    yield from rows("Joint, by both", store, "search", ["val/accuracy", "val/auroc"], default=0.5)
