"""Several Ray Train workers, on real Ray."""

import pytest
import ray
import torch
from ray import tune

from raysweep import Sweep, register_backbone
from raysweep.search.agenda import Agenda
from raysweep.search.connection import private_ray
from raysweep.search.devices import Devices
from raysweep.search.plan import Plan
from raysweep.search.tuning import work_through
from raysweep.store import Store
from tests.support import pretrained, run, toy, weights

pytestmark = pytest.mark.slow

DEVICES = Devices(cpus=4, gpus=0, memory=16 << 30)


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with private_ray(DEVICES, for_train=True):
        yield


def sweep_through(sweep, library, store):
    agenda = Agenda(Plan("workers", sweep, library, store))
    agenda.load()
    work_through(agenda, DEVICES, trials=10)
    return agenda.record.entries


IRM = {"train.objective": "irm", "irm.penalty": 3, "irm.warmup_steps": 2, "data.source": "sites"}


LDAM = {
    "train.objective": "ldam",
    "data.imbalance": 0.3,
    "ldam.reweight_after": 0,
    "train.lr": 1e-3,
}


@pytest.mark.parametrize("changes", [{}, IRM, LDAM], ids=["erm", "irm", "ldam"])
def test_two_workers_compute_the_same_updates_as_one(library, store, changes):
    # Batches of 15 also give the two workers unequal parts.
    config = toy(
        {
            "train.freeze_bn": True,
            "train.optimizer": "sgd",
            "train.lr": 0.05,
            "train.batch_size": 15,
        }
    )
    config = config.set(changes)
    (entry,) = sweep_through(Sweep(config.set({"workers": 2}), seeds=1), library, store)
    assert entry.status == "finished", entry.error
    together, alone = store.result(entry.trial), run(config, library, store)
    assert together.stages != alone.stages
    torch.testing.assert_close(
        weights(together, store), weights(alone, store), atol=1e-5, rtol=1e-4
    )
    assert together.metrics == pytest.approx(alone.metrics)
    assert together.curves["train/loss"] == pytest.approx(alone.curves["train/loss"], rel=1e-4)


def test_pruned_and_diverged_trials_return_their_devices(library, store, monkeypatch):
    monkeypatch.setattr("raysweep.search.study.UNPRUNED_AT_FIRST", 0)
    config = toy({"workers": 2, "train.epochs": 4, "train.optimizer": "sgd"})
    space = {"train.lr": tune.choice([0.05, 1e30, 1e-9, 2e-9])}
    start = [{"train.lr": 0.05}, {"train.lr": 1e30}]
    sweep = Sweep(
        config, space, maximize="val/accuracy", trials=4, seeds=1, finalists=1, start=start
    )
    statuses = [entry.status for entry in sweep_through(sweep, library, store)]
    assert statuses[:2] == ["finished", "diverged"] and statuses[4:] == ["finished"]
    assert "pruned" in statuses[2:4]
    whole_cluster = ray.util.placement_group([{"CPU": DEVICES.cpus}])
    assert whole_cluster.wait(timeout_seconds=30)
    ray.util.remove_placement_group(whole_cluster)


def test_all_three_pretext_tasks_pretrain_and_finetune_on_two_workers(library, store):
    config = pretrained("deepcluster,rotation+gabor", {"workers": 2, "deepcluster.clusters": 4})
    (entry,) = sweep_through(Sweep(config, seeds=1), library, store)
    assert entry.status == "finished", entry.error
    assert entry.metrics["pretrain/deepcluster/clusters"] == 4
    assert entry.metrics["pretrain/gabor/loss"] < 1 and "test/accuracy" in entry.metrics


def test_stages_have_their_own_worker_counts_and_are_trained_once(library, store, monkeypatch):
    started, start = [], Agenda.start
    monkeypatch.setattr(Agenda, "start", lambda *a: started.append(start(*a)) or started[-1])
    config = pretrained("rotation", {"pretrain.workers": 2})
    finished = sweep_through(Sweep(config, seeds=4), library, store)
    assert [(job.stage, job.workers) for job in started if job] == [(0, 2)] + [(1, 1)] * 4
    assert {entry.status for entry in finished} == {"finished"}


def test_two_workers_contrast_the_whole_batch(library, store):
    @register_backbone
    def without_batchnorm():
        return torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3, 2), torch.nn.Tanh())

    changes = {
        "model.backbone": "without_batchnorm",
        "train.objective": "none",
        "pretrain.batch_size": 15,
    }
    config = pretrained("supcon+lorot", changes)
    (entry,) = sweep_through(Sweep(config.set({"workers": 2}), seeds=1), library, store)
    together, alone = store.result(entry.trial), run(config, library, store)
    torch.testing.assert_close(
        weights(together, store), weights(alone, store), atol=1e-5, rtol=1e-4
    )


def test_packed_trials_end_as_they_would_alone(library, store, tmp_path):
    config = toy({"train.pack": 3, "train.epochs": 3})
    entries = sweep_through(Sweep(config, seeds=12), library, store)
    assert {entry.status for entry in entries} == {"finished"}
    for entry in entries:
        alone = run(config.set({"seed": entry.seed}), library, Store(tmp_path / "alone"), threads=1)
        assert store.result(entry.trial).curves == alone.curves
