"""Several Ray Train workers, on real Ray."""

import pytest
import ray
import torch
from ray import tune

from raysweep import Sweep
from raysweep.search.agenda import Agenda
from raysweep.search.cluster import Devices, private_ray
from raysweep.search.plan import Plan
from raysweep.search.tuning import work_through
from tests.support import run, toy, weights

pytestmark = pytest.mark.slow

DEVICES = Devices(cpus=4, gpus=0, memory=16 << 30)


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with private_ray(DEVICES):
        yield


def sweep_through(sweep, library, store):
    agenda = Agenda(Plan("workers", sweep, library, store))
    agenda.load()
    work_through(agenda, DEVICES, trials=10)
    return agenda.record.entries


def test_two_workers_compute_the_same_updates_as_one(library, store):
    # Batches of 15 also give the two workers unequal parts.
    config = toy(
        {
            "train.freeze_bn": True,
            "train.optimizer": "sgd",
            "train.lr": 0.05,
            "train.batch_size": 15,
        }
    )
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
