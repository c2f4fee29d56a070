"""Needs a CUDA device, and only the core's dependencies."""

import math

import pytest
import torch

from raysweep import recipes
from raysweep.classifier import Classifier
from raysweep.evaluation.scores import SCORES
from raysweep.recipes.demo import shrink
from raysweep.report.export import export
from raysweep.store import Store
from raysweep.training.packing import width_for
from raysweep.trial import Trial
from raysweep.world import World
from tests.support import CPU, run, run_packed, toy, weights, with_dropout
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


@pytest.mark.parametrize("name", sorted(recipes.RECIPES))
def test_every_recipe_runs(library, store, name):
    config = shrink(recipes.RECIPES[name]())
    config = config.set({"train.epochs": 1, "pretrain.epochs": 1, "data.limit": 64})
    if "deepcluster" in config.pretrain.tasks:
        pytest.importorskip("faiss")
    if config.recipe == "coco":
        pytest.importorskip("pycocotools")
    if targets := config.targets(library)[1:]:
        config = config.set({"data.target": targets[0]})
    metrics = run_on_gpu(config, library, store).metrics
    assert metrics and all(map(math.isfinite, metrics.values()))


@pytest.mark.parametrize("score", list(SCORES))
def test_a_cpu_and_an_export_give_the_figures_of_the_gpu(library, store, tmp_path, score):
    if score == "knn":
        pytest.importorskip("faiss")
    changes = {"ood.score": score, "train.tasks": "rotation", "model.backbone": "resnet32"}
    config = toy(changes | {"train.precision": "auto", "train.epochs": 4})
    on_gpu, trial = run_on_gpu(config, library, store), Trial.plan(config, library)
    export(Classifier.of(on_gpu, store, None, None), tmp_path)
    list(trial.run_stage(0, store, CPU))  # the weights are stored, so this only evaluates
    on_cpu = store.result(trial.id)
    assert on_gpu.probe_logits == pytest.approx(on_cpu.probe_logits, rel=1e-4, abs=1e-5)
    assert on_gpu.threshold == pytest.approx(on_cpu.threshold, rel=1e-3)


def stop_half_way(config, library, store, world):
    reports = Trial.plan(config, library).run_stage(0, store, world)
    next(report for report in reports if report.epochs_done > config.train.epochs / 2)
    reports.close()
    assert store.files.list("checkpoints")


RESUMABLE = {"train.epochs": 6, "train.checkpoint_seconds": 0, "train.cuda_graph": True}


def test_resuming_on_the_gpu_is_exact(library, store, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    config = with_dropout(toy(RESUMABLE))
    whole = run_on_gpu(config, library, other := Store(tmp_path / "whole"))
    stop_half_way(config, library, store, World())
    resumed = run_on_gpu(config, library, store)
    torch.testing.assert_close(weights(resumed, store), weights(whole, other), atol=0, rtol=0)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("starts_on_gpu", [False, True])
def test_a_checkpoint_moves_between_cpu_and_gpu(library, store, optimizer, starts_on_gpu):
    config = toy(RESUMABLE | {"train.optimizer": optimizer, "train.epochs": 12})
    stop_half_way(config, library, store, World() if starts_on_gpu else CPU)
    losses = (run if starts_on_gpu else run_on_gpu)(config, library, store).curves["train/loss"]
    assert len(losses) == 12 and losses[-1] < losses[0]
