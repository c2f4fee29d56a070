"""Our trainable, searcher and stopper, driven in this process as Tune drives them."""

import itertools

import pytest
import torch
from ray import tune

import raysweep
from raysweep import Sweep
from raysweep.cluster.devices import Devices
from raysweep.sweep.plan import Plan
from raysweep.sweep.scheduler import Scheduler
from raysweep.tune.searcher import PruningStopper, StageSearcher
from raysweep.tune.trainable import PickledJob, StageTrainable
from raysweep.tune.tuner import work_through
from tests.support import pretrained, toy

ONE_GPU = Devices(cpus=8, gpus=1, memory=0)


def trainable_for(config, library, store):
    trainable = StageTrainable.__new__(StageTrainable)
    trainable.setup(config, library, store, {"CPU": torch.get_num_threads()})
    return trainable


def run_sweep(sweep, library, store, monkeypatch, devices=ONE_GPU):
    """Returns its entries, and for each round the share of a GPU and the most trials at once."""
    rounds = []

    def fit(searcher, resources, workers, slots):
        running, ids, most = {}, map(str, itertools.count()), 0
        stopper = PruningStopper(searcher)
        while (config := searcher.suggest(name := next(ids))) != StageSearcher.FINISHED:
            if config:
                running[name] = trainable_for(config, library, store)
                most = max(most, len(running))
                continue
            for name in list(running):
                if stopper(name, running[name].step()):
                    running.pop(name).cleanup()
        rounds.append((resources.get("GPU"), most))

    monkeypatch.setattr("raysweep.tune.tuner._fit", fit)
    scheduler = Scheduler(Plan("tuned", sweep, library, store))
    scheduler.load()
    work_through(scheduler, devices, trials=len(scheduler.record.entries))
    scheduler.close()
    return scheduler.record.entries, rounds


@pytest.mark.parametrize(
    ("devices", "pack", "expected"),
    [
        (ONE_GPU, 1, (1, 1)),
        (ONE_GPU, 3, (0.3333, 3)),
        (ONE_GPU, "auto", (0.25, 4)),
        (Devices(2, 1, 0), "auto", (0.5, 2)),
        (Devices(16, 4, 0), 4, (1, 4)),
        (Devices(2, 0, 8 << 30), 4, (None, 2)),
    ],
)
def test_trials_share_a_gpu_only_when_none_is_free(
    library, store, monkeypatch, devices, pack, expected
):
    sweep = Sweep(pretrained("rotation", {"train.pack": pack, "train.epochs": 1}), seeds=4)
    entries, rounds = run_sweep(sweep, library, store, monkeypatch, devices)
    assert {entry.status for entry in entries} == {"finished"} and rounds == [expected]


def test_fewer_trials_share_a_gpu_after_it_runs_out_of_memory(library, store, monkeypatch):
    errors, run = [torch.OutOfMemoryError("CUDA out of memory")], StageTrainable._advance

    def advance(trainable):
        if errors:
            raise errors.pop()
        return run(trainable)

    monkeypatch.setattr(StageTrainable, "_advance", advance)
    entries, rounds = run_sweep(Sweep(toy({"train.pack": 4}), seeds=6), library, store, monkeypatch)
    assert {entry.status for entry in entries} == {"finished"} and rounds == [(0.25, 4), (0.5, 2)]


def test_a_search_prunes_and_keeps_to_its_budget(library, store, monkeypatch):
    config = toy({"train.epochs": 4, "train.optimizer": "sgd"})
    space = {"train.lr": tune.loguniform(1e-9, 0.1)}
    sweep = Sweep(config, space, maximize="val/accuracy", trials=10, seeds=1, finalists=1)
    statuses = [entry.status for entry in run_sweep(sweep, library, store, monkeypatch)[0]]
    assert len(statuses) == 11 and set(statuses) == {"finished", "pruned"}


def test_a_failed_trials_prints_and_traceback_are_kept(cli, library, store, monkeypatch):
    class Faulty(raysweep.Task):
        name = "faulty"

        def head(self, site):
            return torch.nn.Identity()

        def view(self, batch, draws):
            print("about to fail on", len(batch.images))
            raise KeyError("no such thing")

    sweep = Sweep(toy({"train.tasks": "faulty"}), seeds=1)
    (entry,), _ = run_sweep(sweep, library, store, monkeypatch)
    assert f"raysweep logs {entry.trial}" in cli("leaderboard").out
    log = cli("logs", entry.trial).out
    assert log.startswith("about to fail on 16\nTraceback") and 'raise KeyError("no such' in log
    assert "no trial" in cli("logs", "../../etc", code=2).err


def test_a_job_that_cannot_be_loaded_fails_with_the_reason(library, store):
    config = {"trial": "lost", "job": PickledJob(b"cno_such_module\nthing\n.")}
    assert "no_such_module" in trainable_for(config, library, store).step()["failure"].reason
