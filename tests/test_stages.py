"""Pretraining chains, and weights to start from."""

import math
import subprocess
import sys

import pytest
import safetensors.torch
import torch

from raysweep import recipes
from raysweep.errors import InputError
from raysweep.models import BACKBONES
from raysweep.trial import Trial
from tests.support import CPU, pretrained, run, toy, weights


def ids(library, tasks, changes=None):
    return [stage.id for stage in Trial.plan(pretrained(tasks, changes), library).stages]


def test_chains_share_their_prefixes_across_seeds_rates_and_data(library):
    first, second, _ = ids(library, "deepcluster,rotation+gabor")
    assert ids(library, "deepcluster")[0] == ids(library, "deepcluster,rotation")[0] == first
    elsewhere = {"seed": 3, "train.lr": 0.5, "data.source": "sites", "data.target": "east"}
    assert ids(library, "deepcluster, gabor + rotation", elsewhere)[:2] == [first, second]
    assert ids(library, "rotation+gabor")[0] != second
    assert ids(library, "deepcluster", {"seed": 3, "pretrain.seed": "none"})[0] != first


def test_each_stage_has_its_papers_schedule_and_workers(library):
    small = {
        "data.source": "sites",
        "data.target": "east",
        "data.size": 64,
        "pretrain.source": "others",
    }
    config = recipes.pacs().set(small | {"pretrain.workers": 2})
    stages = Trial.plan(config, library).stages
    assert [
        (
            s.label,
            s.schedule.epochs,
            s.schedule.batch_size,
            s.schedule.lr,
            s.schedule.weight_decay,
            s.workers,
        )
        for s in stages
    ] == [
        ("deepcluster", 200, 256, 0.05, 1e-5, 2),
        ("gabor+rotation", 20, 192, 0.01, 5e-5, 2),
        ("erm", 100, 64, 0.001, 5e-5, 1),
    ]
    assert {stage.model.backbone for stage in stages} == {"alexnet_bn_wide"}
    narrow = Trial.plan(config.set({"pretrain.tasks": "supervised"}), library).stages[0]
    assert narrow.model.backbone == "alexnet_bn"
    assert [narrow.schedule.lr_at(e) for e in (29, 30, 59, 60)] == pytest.approx(
        [1e-2, 1e-3, 1e-3, 1e-4]
    )


def test_tasks_together_are_averaged_relative_to_chance(library, store):
    curves = run(pretrained("rotation+gabor", {"train.objective": "none"}), library, store).curves
    expected = (
        curves["train/rotation/loss"][0] / math.log(4) + curves["train/gabor/loss"][0] / math.log(2)
    ) / 2
    assert curves["train/loss"][0] == pytest.approx(expected, rel=1e-5)


def test_a_chain_carries_its_weights_on_and_reports_each_pretext_metric(library, store):
    record = run(
        pretrained("supervised,deepcluster,rotation+gabor", {"train.lr": 1e-12}), library, store
    )
    names = ("supervised/accuracy", "deepcluster/nmi", "rotation/accuracy", "gabor/loss")
    assert all(math.isfinite(record.metrics[f"pretrain/{name}"]) for name in names)
    before = safetensors.torch.load(store.weights(record.stages[-2]))
    torch.testing.assert_close(
        weights(record, store)["backbone.layers.0.weight"], before["backbone.layers.0.weight"]
    )


def test_frozen_batchnorm_keeps_statistics_but_learns_scale_and_bias(library, store):
    record = run(toy({"train.freeze_bn": True}), library, store)
    layer = {
        key.rpartition(".")[2]: value
        for key, value in weights(record, store).items()
        if ".layers.1." in key
    }
    assert (layer["running_mean"] == 0).all() and (layer["running_var"] == 1).all()
    assert (layer["weight"] != 1).any() and (layer["bias"] != 0).any()
    assert record.config["train.freeze_bn"] is True


def started_from(name, library, store, changes=None):
    stage = Trial.plan(toy({"model.weights": name, **(changes or {})}), library, store).stages[0]
    return stage, stage.start.fit_to(stage.build_network(CPU.device).backbone)


def test_weights_from_a_stage_a_trial_or_its_file(library, store):
    record = run(pretrained("deepcluster"), library, store)
    names = record.stages[-1], record.id, store.local / f"stages/{record.stages[-1]}.safetensors"
    stages, states = zip(*(started_from(name, library, store) for name in names), strict=True)
    assert len({stage.id for stage in stages}) == 1 and stages[0].model.sobel
    assert torch.equal(
        states[0]["layers.0.weight"], weights(record, store)["backbone.layers.0.weight"]
    )


def test_weights_in_deepclusters_layout(library, store, tmp_path):
    layers = BACKBONES["alexnet_bn_wide"]().layers.state_dict()
    state = {f"features.module.{k}": v for k, v in layers.items() if "num_batches" not in k}
    others = ("sobel.0.weight", "sobel.1.bias", "classifier.1.weight", "top_layer.bias")
    checkpoint = {
        "epoch": 425,
        "arch": "alexnet",
        "state_dict": state | dict.fromkeys(others, torch.ones(1)),
    }
    torch.save(
        checkpoint, file := tmp_path / "checkpoint.pth.tar", _use_new_zipfile_serialization=False
    )
    stage, loaded = started_from(
        file, library, store, {"model.backbone": "alexnet_bn", "data.size": 64}
    )
    assert stage.model.backbone == "alexnet_bn_wide" and torch.equal(
        loaded["layers.14.weight"], layers["14.weight"]
    )


def test_a_choice_of_weights_is_part_of_the_id(library, store, tmp_path):
    saved = {name: BACKBONES["tiny"]().state_dict() for name in ("student", "teacher")}
    torch.save(saved, file := tmp_path / "run#1.pt")
    usual, _ = started_from(str(file), library, store)
    chosen, state = started_from(f"{file}#student", library, store)
    assert chosen.id != usual.id
    assert torch.equal(state["layers.0.weight"], saved["student"]["layers.0.weight"])


def test_weights_that_do_not_fit_are_refused_before_training(library, store, tmp_path):
    torch.save(BACKBONES["resnet32"]().state_dict(), file := tmp_path / "other.pt")
    with pytest.raises(InputError, match=r"do not fit model\.backbone"):
        Trial.plan(toy({"model.weights": file}), library, store)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pretrain.tasks": "rotation,gabbor"}, "Did you mean 'gabor'"),
        ({"train.tasks": "deepcluster"}, "deepcluster only pretrains"),
        ({"model.weights": "nowhere.pt"}, "neither a file nor the id"),
        ({"model.weights": "hf-hub:timm/resnet18.a1_in1k"}, "as model.backbone"),
        ({"model.backbone": "alexnet_bn"}, "alexnet_bn cannot take data.size=16"),
        ({"train.objective": "irm"}, "only one"),
        ({"train.objective": "none", "pretrain.tasks": "none"}, "nothing would train"),
        ({"data.source": "sites", "data.target": "eastt"}, "Did you mean 'east'"),
        (
            {"data.source": "sites", "data.target": "east", "pretrain.source": "sites"},
            "30 of the 30 images of the target domain east",
        ),
        ({"pretrain.source": "grey", "pretrain.tasks": "supervised"}, "no images left to train on"),
    ],
)
def test_what_cannot_work_is_refused_by_name(library, changes, message):
    with pytest.raises(InputError, match=message):
        Trial.plan(pretrained("rotation", changes), library)


STREAM = """
import resource, sys
from pathlib import Path
import numpy as np
from raysweep import Config
from raysweep.data import feed
from raysweep.data.pixels import Shards
from raysweep.data.splits import ImageSet, Splits
from raysweep.evaluation.inference import Inference
from raysweep.training.loop import train
from raysweep.training.stage import Stage
from tests.support import CPU

path, count = Path(sys.argv[1]), int(sys.argv[2])
rows = np.arange(count)
shards = Shards(path, rows.astype("u8") + 1, 256, "crop")
with shards.writing(count) as (_, digests):  # a sparse file
    digests[:] = rows + 1
data = Splits(("a", "b"), 16, ImageSet(shards.pixels(), rows, rows, rows % 2, 0 * rows))
config = Config().set({"model.backbone": "tiny", "train.epochs": 1})
stage = Stage(config.model, config.train_tasks(), config.train, data, 0, 1)
list(train(stage, Inference(stage.build_network(CPU.device), 16, CPU, False), dict))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_streamed_images(tmp_path):
    small, large = (
        int(subprocess.check_output([sys.executable, "-c", STREAM, tmp_path, n]))
        for n in ("1200", "12000")  # up to 2.4 GB
    )
    assert large < 1.2 * small


def test_weights_that_have_trained_on_the_target_are_refused_however_far_back(library, store):
    east = {"data.source": "sites", "data.target": "east"}
    first = run(toy(east), library, store)
    second = run(toy({"model.weights": first.id}), library, store)
    assert Trial.plan(toy(east | {"model.weights": second.id}), library, store).data.notes == ()
    with pytest.raises(InputError, match="has seen 54 of the 60 images of the target domain north"):
        Trial.plan(toy(east | {"data.target": "north", "model.weights": second.id}), library, store)


def test_pretraining_on_the_validation_images_is_noted(library):
    config = pretrained("supervised", {"pretrain.source": "colours/train.parquet"})
    assert "9 of the 9 images of validation" in Trial.plan(config, library).data.notes[0]


def test_many_domains_share_the_largest_batch(library):
    config = toy({"data.source": "sites", "train.largest_batch": 20})
    assert Trial.plan(config, library).stages[0].schedule.batch_size == 6
