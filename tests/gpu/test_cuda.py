"""Needs a CUDA device, and only the core's dependencies."""

import pytest
import torch

from raysweep.store import Store
from raysweep.training.packing import width_for
from raysweep.trial import Trial
from raysweep.world import World
from tests.support import run_packed, toy, weights, with_dropout
from tests.test_training import EVERY_TASK

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def run_on_gpu(config, library, store):
    trial = Trial.plan(config, library)
    for number in range(len(trial.stages)):
        list(trial.run_stage(number, store, World()))
    return store.result(trial.id)


@pytest.mark.parametrize("changes", EVERY_TASK, ids=str)
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_cuda_graph_trains_like_eager_steps(library, tmp_path, monkeypatch, changes, optimizer):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    # Six epochs pass the drop in learning rate, and capture the short last batch too.
    config = toy(
        {**changes, "train.epochs": 6, "train.batch_size": 12, "train.optimizer": optimizer}
    )
    stores = Store(tmp_path / "eager"), Store(tmp_path / "graphed")
    eager = run_on_gpu(config, library, stores[0])
    graphed = run_on_gpu(config.set({"train.cuda_graph": True}), library, stores[1])
    assert graphed.curves["train/loss"] == pytest.approx(eager.curves["train/loss"], rel=1e-2)
    torch.testing.assert_close(
        weights(graphed, stores[1]), weights(eager, stores[0]), atol=5e-3, rtol=1e-2
    )


@pytest.mark.parametrize("graph", [False, True])
def test_the_tuned_path_learns(library, store, graph):
    changes = {"train.epochs": 8, "train.precision": "auto", "train.cuda_graph": graph}
    assert (
        run_on_gpu(toy(changes | {"train.lr_drops": "none"}), library, store).metrics[
            "test/accuracy"
        ]
        == 100
    )


@pytest.mark.parametrize("graph", [False, True])
def test_packing_changes_no_result(library, store, tmp_path, monkeypatch, graph):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    changes = {"train.epochs": 6, "train.optimizer": "sgd", "train.cuda_graph": graph}
    configs = [with_dropout(toy(changes | {"seed": seed})) for seed in range(8)]
    for config, packed in zip(configs, run_packed(configs, library, store, World()), strict=True):
        alone = run_on_gpu(config, library, other := Store(tmp_path / "alone"))
        torch.testing.assert_close(
            weights(packed, store), weights(alone, other), atol=1e-4, rtol=1e-3
        )


def test_tiny_trials_are_measured_to_share_a_gpu(library):
    (stage,) = Trial.plan(toy({"train.pack": "auto", "train.cuda_graph": True}), library).stages
    assert width_for(stage, World()) > 1
