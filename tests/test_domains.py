"""Held-out domains: splits, selection, and keeping the target unseen."""

import shutil

import numpy as np
import pytest
from ray import tune

from raysweep import Sweep
from raysweep.data.library import Library
from raysweep.errors import Diverged, InputError
from raysweep.leaderboard import Leaderboard
from raysweep.leaderboard.table import tabulate
from raysweep.search.agenda import Agenda
from raysweep.search.plan import Plan
from raysweep.store import Store
from raysweep.training import order
from tests.simulation import agenda_for, by_weight, entries, simulate
from tests.support import CPU, PRETRAINING, run, toy, weights, write_colours

SITES = {"data.source": "sites", "data.target": "each", "train.keep": "best", "train.oracle": True}
EAST = SITES | {"data.target": "east"}


def sizes(library, changes):
    return {name: len(images) for name, images in library.splits(toy(changes).data).sets().items()}


def test_leave_one_out_single_source_and_vlcs_style_splits(library):
    assert sizes(library, EAST).items() >= {"train": 95, "val": 10, "test": 30}.items()
    assert (
        sizes(library, EAST | {"data.domains": "north"}).items() >= {"train": 54, "val": 6}.items()
    )
    parts = {"data.target_part": "test", "data.test_fraction": 0.3, "data.val_fraction": 0.2}
    assert (
        sizes(library, EAST | parts).items() >= {"train": 34 + 25, "val": 8 + 6, "test": 9}.items()
    )


def test_a_withheld_class_is_never_trained_on(library):
    reported = library.splits(toy(EAST | {"data.ood": "class:red"}).data)
    assert (reported.classes, len(reported.test), len(reported.ood["class:red"])) == (
        ("blue", "green"),
        20,
        10,
    )
    assert reported.ood["class:red"].domain_names == ("east",)
    selecting = library.splits(toy(EAST | {"data.ood_val": "class:red"}).data)
    assert selecting.ood_val["class:red"].domain_names == ("north", "west")
    assert min(selecting.train.labels.min(), selecting.test.labels.min()) == 0


def test_pacs_has_its_official_split(real_data):
    from raysweep import recipes

    data = Library(real_data).splits(
        recipes.pacs().set({"data.target": "sketch", "data.size": 8}).data
    )
    assert (
        data.train.domain_names == ("art_painting", "cartoon", "photo")
        and len(data.test) == 3531 + 398
    )
    assert np.bincount(data.train.domains).tolist() == [1840, 2107, 1499]
    assert np.bincount(data.val.domains).tolist() == [208, 237, 171]


def test_batches_are_balanced_and_smaller_domains_cycle():
    domains = np.repeat([0, 1, 2], [4, 10, 7])
    visits = order.shuffled(domains, np.random.default_rng(0))
    for positions, _ in order.batches(visits, 4, CPU):
        assert (domains[positions] == np.arange(len(positions)) % 3).all()
    assert sorted(visits[:, 1]) == list(range(4, 14)) and set(np.bincount(visits[:, 0])) == {2, 3}


def test_the_best_validation_epoch_is_kept_and_the_oracle_is_the_best_on_test(library, store):
    slow = {"train.epochs": 6, "train.lr": 1e-3, "train.lr_drops": "none"}
    record = run(toy(EAST | slow), library, store)
    epoch = int(np.argmax(record.curves["val/accuracy"]))
    assert record.metrics["train/epoch"] == epoch + 1 < 6
    # BatchNorm counts its batches, so the saved weights tell which epoch they are from.
    assert weights(record, store)["backbone.layers.1.num_batches_tracked"] == 4 * (epoch + 1)
    assert record.metrics["domain/east/accuracy"] == record.curves["oracle/accuracy"][epoch]
    assert record.metrics["oracle/accuracy"] == max(record.curves["oracle/accuracy"])


def test_scrambling_the_target_changes_nothing_that_search_sees(root, tmp_path):
    def search(data_root, name):
        space = {"train.lr": tune.loguniform(1e-6, 1e-3), "lorot.weight": tune.uniform(0, 1)}
        config = toy(EAST | {"train.epochs": 4, "data.ood": "none"})
        sweep = Sweep(config, space, maximize="val/auroc", trials=13, seeds=1, finalists=1)
        agenda = Agenda(Plan("s", sweep, Library(data_root), Store(tmp_path / name)))
        agenda.load()
        while job := agenda.start(1, 1):
            if all(
                agenda.report(job, report)
                for report in job.run(agenda.plan.library, agenda.store, CPU)
            ):
                agenda.finish(job, None)
        seen = [
            (
                e.settings,
                e.status,
                e.history,
                [e.metrics.get(n) for n in ("val/accuracy", "val/auroc", "train/epoch")],
            )
            for e in agenda.record.entries
        ]
        return seen, [entry.metrics.get("test/accuracy") for entry in agenda.record.entries]

    scrambled = shutil.copytree(root, tmp_path / "scrambled")
    write_colours(
        scrambled / "sites/east.parquet", 41, seed=77, labels=("red", "red", "blue"), domain="east"
    )
    (seen, tested), (seen_after, tested_after) = search(root, "a"), search(scrambled, "b")
    assert seen == seen_after and tested != tested_after
    assert "pruned" in {status for _, status, _, _ in seen}


def by_target(settings):
    """Each target prefers its own λ."""
    target = settings["data.target"]
    best = {"east": 0.1, "north": 0.5, "west": 0.9}[target]
    accuracy = 100 - 50 * abs(settings.get("lorot.weight", 2) - best)
    names = ("val/auroc", "val/accuracy", "test/accuracy", f"domain/{target}/accuracy")
    return dict.fromkeys(names, accuracy)


def test_a_grid_has_a_column_per_domain_and_a_row_selected_per_target(library, store):
    space = {"lorot.weight": tune.grid_search([0.1, 0.5, 0.9])}
    simulate(agenda_for(library, store, space, SITES, seeds=2), by_target)
    table = tabulate(Leaderboard.of(store.sweep()))
    assert table.header[-4:] == [f"domain/{d}/accuracy" for d in ("east", "north", "west")] + [
        "test/accuracy"
    ]
    assert [(line[1], line[-1]) for line in table.cells[:2]] == [
        ("selected", "100.0 ±0.0"),
        ("grid", "86.7 ±0.0"),
    ]
    assert "  west: lorot.weight=0.9" in table.notes


def test_each_target_has_its_own_study(library, store):
    space = {"lorot.weight": tune.uniform(0, 1)}
    agenda = agenda_for(
        library,
        store,
        space,
        SITES,
        trials=18,
        seeds=1,
        finalists=1,
        baseline={"train.tasks": "none"},
    )
    simulate(agenda, by_target)
    chosen = {entry.target: entry.settings["lorot.weight"] for entry in entries(agenda, "finalist")}
    assert chosen == pytest.approx({"east": 0.1, "north": 0.5, "west": 0.9}, abs=0.06)
    assert [row.role for row in Leaderboard.of(agenda.record).rows[:4]] == [
        "selected",
        "baseline",
        "finalist",
        "baseline",
    ]


def test_per_ranks_each_value_apart_beside_its_own_baseline(library, store):
    space = {
        "data.domains": tune.grid_search(["north", "west"]),
        "lorot.weight": tune.grid_search([0.1, 0.3]),
    }
    simulate(
        agenda_for(
            library,
            store,
            space,
            EAST,
            per="data.domains",
            seeds=1,
            baseline={"train.tasks": "none"},
        )
    )
    rows = [
        (row.config["data.domains"], row.rank, row.role)
        for row in Leaderboard.of(store.sweep()).rows
    ]
    assert rows == [
        (d, n + 1, role)
        for d in ("north", "west")
        for n, role in enumerate(["grid", "grid", "baseline"])
    ]


CHAINS = {
    "pretrain.tasks": tune.grid_search(["deepcluster", "deepcluster,rotation", "rotation", "none"])
}


@pytest.mark.parametrize("slots", [1, 3, 64])
def test_each_distinct_pretraining_is_trained_once(library, store, slots):
    agenda = agenda_for(library, store, CHAINS, SITES | PRETRAINING, seeds=2)
    jobs = simulate(agenda, slots=slots)
    pretrainings = [job for job in jobs if job.stage < len(job.config.pretrain_tasks())]
    assert (len(pretrainings), len(jobs)) == (3, 3 + 4 * 3 * 2)
    assert {entry.status for entry in agenda.record.entries} == {"finished"}
    other_sweep = agenda_for(
        library, store, CHAINS, SITES | PRETRAINING | {"train.lr": 0.5}, seeds=2
    )
    assert len(simulate(other_sweep, slots=slots)) == 4 * 3 * 2


def test_trials_fail_with_their_pretrainings_reason(library, store):
    def scores(settings):
        if "deepcluster" in settings["pretrain.tasks"]:
            raise Diverged("no clusters")
        return by_weight(settings)

    agenda = agenda_for(library, store, CHAINS, SITES | PRETRAINING, seeds=1)
    assert len(simulate(agenda, scores)) == 2 + 2 * 3
    assert [entry.error for entry in agenda.record.entries] == ["no clusters"] * 6 + [""] * 6


def test_targets_in_a_grid_are_folds_of_one_row(library, store):
    space = {"data.target": tune.grid_search(["east", "west"]), "lorot.weight": 0.1}
    simulate(
        agenda_for(library, store, space, SITES, seeds=1, baseline={"train.tasks": "none"}),
        by_target,
    )
    assert [len(row.entries) for row in Leaderboard.of(store.sweep()).rows] == [2, 2, 2]


def test_a_baseline_is_tested_on_its_rows_images(library, store):
    weights = {"lorot.weight": tune.grid_search([0.1, 0.2])}
    grids = [
        {"data.domains": "north", **weights},
        {"data.domains": "west", "data.target_part": "test", **weights},
    ]
    agenda = agenda_for(
        library, store, grids, EAST, per="data.domains", seeds=1, baseline={"train.tasks": "none"}
    )
    assert [len(trial.data.test) for trial in agenda.waiting_trials()] == [30, 3, 30, 30, 3, 3]
    with pytest.raises(InputError, match="must have the same test images"):
        agenda_for(library, store, grids, EAST)
