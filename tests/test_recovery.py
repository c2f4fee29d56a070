"""Checkpoints, lost workers, full disks and bounded disks, without Ray."""

import errno
import itertools
import os
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from ray import tune

from raysweep.cli.clean import clean_store
from raysweep.errors import InputError, StoreError, WorkerLost
from raysweep.files import Folder
from raysweep.leaderboard import Leaderboard, retention
from raysweep.search.job import Failure
from raysweep.store import Store
from raysweep.training import checkpoint
from raysweep.training.step import Step
from raysweep.trial import Trial
from tests.simulation import agenda_for, by_weight, entries, simulate
from tests.support import CPU, pretrained, run, toy, weights

OFTEN = {"train.checkpoint_seconds": 0, "train.epochs": 4, "pretrain.epochs": 4}
IRM = {"train.objective": "irm", "irm.warmup_steps": 7, "irm.penalty": 5, "data.source": "sites"}
ALEXNET = {
    "model.backbone": "alexnet_bn",
    "data.size": 64,
    "pretrain.limit": 12,
    "pretrain.epochs": 2,
}
CONFIGS = {
    "lorot": toy(OFTEN | {"train.keep": "best", "train.lr_decay": "cosine"}),
    "irm": toy(OFTEN | IRM),
    "deepcluster": pretrained("deepcluster", OFTEN | {"train.objective": "none"}),
    "dropout": pretrained(
        "rotation", OFTEN | ALEXNET | {"train.objective": "none", "pretrain.batch_size": 4}
    ),
}


def interrupt(config, library, store, epochs_done):
    reports = Trial.plan(config, library).run_stage(0, store, CPU)
    next(report for report in reports if report.epochs_done >= epochs_done)
    reports.close()


@pytest.fixture
def every_step(monkeypatch):
    monkeypatch.setattr(checkpoint, "STEPS_BETWEEN_LOOKS", 1)
    monkeypatch.setattr("raysweep.models.alexnet.AlexNet.head_width", 64)


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_a_resumed_run_equals_an_undisturbed_one_and_repeats_no_step(
    library, store, tmp_path, every_step, monkeypatch, config
):
    steps, call = [], Step.__call__
    monkeypatch.setattr(Step, "__call__", lambda *arguments: steps.append(1) or call(*arguments))
    whole = run(config, library, other := Store(tmp_path / "other"))
    undisturbed = len(steps)
    for epochs_done in (0.5, 1.3):
        interrupt(config, library, store, epochs_done)
    resumed = run(config, library, store)
    assert (resumed.metrics, resumed.curves, len(steps)) == (
        whole.metrics,
        whole.curves,
        2 * undisturbed,
    )
    torch.testing.assert_close(weights(resumed, store), weights(whole, other), atol=0, rtol=0)
    assert store.files.list("checkpoints") == []


@pytest.mark.parametrize("slot", [0, 1])
def test_a_half_written_checkpoint_falls_back_to_the_other(
    library, store, tmp_path, every_step, slot
):
    interrupt(config := CONFIGS["lorot"], library, store, 2.5)
    (file,) = store.local.glob(f"checkpoints/*.{slot}")
    file.write_bytes(file.read_bytes()[:5000])
    reports = list(Trial.plan(config, library).run_stage(0, store, CPU))
    assert [report.epochs_done for report in reports[:2]] == [1, 2] and reports[2].epochs_done > 2
    assert (
        run(config, library, store).curves == run(config, library, Store(tmp_path / "other")).curves
    )


GRID = {"lorot.weight": tune.grid_search([0.1, 0.2, 0.3])}


def test_a_lost_job_is_tried_again_unless_it_keeps_dying(library, store):
    losses = {0.1: 2, 0.2: 99, 0.3: 0}

    def scores(settings):
        losses[weight := settings["lorot.weight"]] -= 1
        if losses[weight] >= 0:
            raise WorkerLost("out of memory")
        return by_weight(settings)

    agenda = agenda_for(library, store, GRID, seeds=1)
    assert len(simulate(agenda, scores)) == 3 + 4 + 1
    assert [(e.status, e.error) for e in agenda.record.entries] == [
        ("finished", ""),
        ("failed", "out of memory"),
        ("finished", ""),
    ]


@pytest.mark.parametrize("writes", range(0, 26, 2))
def test_a_disk_that_fills_at_any_moment_leaves_the_sweep_resumable(
    library, store, monkeypatch, writes
):
    space, left, write = {"lorot.weight": tune.uniform(0, 1)}, iter(range(writes)), Folder.write

    def write_until_full(*arguments):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(*arguments)

    with monkeypatch.context() as full:
        full.setattr(Folder, "write", write_until_full)
        simulate(stopped := agenda_for(library, store, space, trials=5, seeds=1))
    assert "No space left on device" in stopped.fatal_error
    done = {file.name.removesuffix(".json") for file in store.files.list("trials")}
    started = simulate(resumed := agenda_for(library, store, space, trials=5, seeds=1))
    assert len(entries(resumed, "search")) == 5 and len(entries(resumed, "finalist")) == 3
    assert not done & {job.trial for job in started}


class Killed(BaseException):
    pass


def test_a_kill_at_any_change_to_the_store_leaves_no_litter_after_resuming(
    library, tmp_path, monkeypatch
):
    def sweep(store):
        def scores(settings):
            stage = Trial.plan(toy({"train.epochs": 10}).set(settings), library).stages[-1]
            store.save_checkpoint(stage.id, 0, b"checkpoint")
            return by_weight(settings)

        simulate(
            agenda_for(library, store, {"lorot.weight": tune.grid_search([0.1])}, seeds=1), scores
        )
        return sorted(file.name for file in store.files.list(""))

    def dying(change, left):  # once dead it stays dead, so no `finally` can tidy up
        def change_or_die(*arguments, **options):
            if next(left, None) is None:
                raise Killed
            return change(*arguments, **options)

        return change_or_die

    undisturbed = sweep(Store(tmp_path / "calm"))
    for changes in itertools.count():
        store, left = Store(tmp_path / str(changes)), iter(range(changes))
        with monkeypatch.context() as doomed, suppress(Killed):
            for name in ("replace", "unlink"):
                doomed.setattr(Path, name, dying(getattr(Path, name), left))
            sweep(store)
            break
        assert sweep(store) == undisturbed, changes
    assert changes > 10


@pytest.mark.parametrize("later", [b"later", None])
def test_a_write_that_is_overtaken_gives_way(tmp_path, monkeypatch, later):
    def overtake(file):
        monkeypatch.undo()
        folder.write("a/b", later) if later else folder.delete("a/b")

    monkeypatch.setattr(os, "fsync", overtake)
    (folder := Folder(tmp_path)).write("a/b", b"earlier")
    assert folder.read("a/b") == later
    assert [file.name for file in folder.list("a")] == ["b"] * bool(later)


def test_a_new_test_set_keeps_the_searchs_history(library, store):
    space = {"lorot.weight": tune.uniform(0, 1)}
    simulate(first := agenda_for(library, store, space, {"data.ood": "none"}, trials=8))
    simulate(second := agenda_for(library, store, space, trials=8))
    assert [(e.stages, e.status) for e in second.record.entries] == [
        (e.stages, e.status) for e in first.record.entries
    ]


THIRTY = {"lorot.weight": tune.grid_search([n / 30 for n in range(30)])}


def best_stages(store, count):
    return {row.entries[0].stages[-1] for row in Leaderboard.of(store.sweep()).rows[:count]}


def test_only_the_top_three_of_thirty_keep_their_weights(library, store):
    simulate(agenda_for(library, store, THIRTY, seeds=1, keep=3))
    assert set(store.weight_sizes()) == best_stages(store, 3)
    assert all(store.weights(stage) == b"weights" for stage in best_stages(store, 3))
    assert simulate(agenda_for(library, store, THIRTY, seeds=1, keep=3)) == []


def test_by_default_the_worst_weights_go_as_soon_as_a_sweep_exceeds_its_share(
    library, store, monkeypatch
):
    monkeypatch.setattr(retention, "BYTES_PER_SWEEP", 10 * len(b"weights"))
    monkeypatch.setattr("raysweep.search.agenda.SECONDS_BETWEEN_TIDYING", 0)
    held = []
    simulate(
        agenda_for(library, store, THIRTY, seeds=1),
        lambda settings: held.append(len(store.weight_sizes())) or by_weight(settings),
        slots=1,
    )
    assert max(held) == 10 and set(store.weight_sizes()) == best_stages(store, 10)


def test_clean_says_what_it_frees_and_spares_what_is_needed(library, store, capsys):
    pretraining = {"pretrain.tasks": "rotation", "pretrain.source": "others"}
    simulate(
        agenda := agenda_for(
            library, store, THIRTY, pretraining, seeds=1, baseline={"train.tasks": "none"}
        )
    )
    other = store.sweep()
    other.name, other.entries = "other", other.entries[-1:]
    store.save_sweep(other)
    for name in ("old", "new"):
        store.save_checkpoint(name, 0, b"x")
    os.utime(store.local / "checkpoints/old.0", (time.time() - 2 * 86400,) * 2)

    clean_store(store, ["simulated"], cache=False, dry_run=True, yes=False)
    assert (
        "182 bytes  26 sets of weights" in capsys.readouterr().out
        and len(store.weight_sizes()) == 32
    )
    clean_store(store, ["simulated"], cache=False, dry_run=False, yes=True)
    assert (
        len(store.weight_sizes()) == 3 + 1 + 1 + 1
    )  # the best, baseline, pretraining and the other's
    assert [file.name for file in store.files.list("checkpoints")] == ["new.0"]
    assert all(store.result(entry.trial) for entry in agenda.record.entries)


def test_clean_frees_an_old_checkpoint_only_if_no_sweep_will_resume_from_it(library, store):
    simulate(agenda := agenda_for(library, store, GRID, seeds=1))
    for entry, status in zip(agenda.record.entries, ["pruned", "diverged", "killed"], strict=True):
        entry.status, stage = status, entry.stages[-1]
        store.save_checkpoint(stage, 0, b"x")
        os.utime(store.local / f"checkpoints/{stage}.0", (time.time() - 2 * 86400,) * 2)
    store.save_sweep(agenda.record)
    clean_store(store, [], cache=False, dry_run=False, yes=True)
    assert [file.name for file in store.files.list("checkpoints")] == [f"{stage}.0"]


def test_credentials_reach_no_record():
    with pytest.raises(InputError, match=r"s3://\*\*\*@bucket/runs holds credentials"):
        Store("s3://KEY:se/cret@bucket/runs")
    assert "secret" not in Failure.of(StoreError("postgresql://me:secret@host/db is down")).reason


def test_a_checkpoint_under_another_validation_set_is_not_resumed(library, store, every_step):
    interrupt(CONFIGS["lorot"].set({"data.ood_val": "none"}), library, store, 2.5)
    assert len(run(CONFIGS["lorot"], library, store).curves["val/auroc"]) == 4


def test_pretrainings_keep_their_weights(library, store):
    only = {"train.objective": "none", "pretrain.tasks": "deepcluster", "pretrain.source": "others"}
    rates = {"pretrain.lr": tune.grid_search([0.1, 0.2, 0.3])}
    simulate(agenda_for(library, store, rates, only, maximize=None, seeds=1, keep=1))
    assert len(store.weight_sizes()) == 3
