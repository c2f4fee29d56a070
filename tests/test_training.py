from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import plain_lorot
from raysweep import recipes
from raysweep.data import feed
from raysweep.data.draws import Draws, Shard
from raysweep.errors import Diverged
from raysweep.models import BACKBONES
from raysweep.tasks.base import Batch
from raysweep.training import order
from raysweep.training.hardware import mend_cpu_bf16
from raysweep.training.step import Step
from raysweep.trial import Trial
from raysweep.world import World
from tests.support import CPU, PRETRAINING, encode, run, toy, weights, write_parquet

EVERY_TASK = [
    {"train.tasks": "none"},
    {"lorot.variant": "i"},
    {"lorot.variant": "i", "lorot.boxes": "image", "train.augment": "resized_crop"},
    *({"lorot.variant": "e", "lorot.pooling": mode} for mode in ("gap", "reduced", "dense")),
    {"train.tasks": "lorot+rotation+gabor"},
    *({"train.tasks": "rotation", "rotation.mode": mode} for mode in ("pt", "mt", "da")),
    {"train.objective": "sla", "train.tasks": "none"},
    {"train.objective": "ldam", "data.imbalance": 0.5},
    {"train.tasks": "lorot+rotation", "train.attack_steps": 2, "train.clip_norm": 5},
    {"train.mixup": 0.2, "train.jitter": "0.1,0.1,0.1,0.02", "train.lighting": 0.1},
    {"train.objective": "irm", "irm.warmup_steps": 2, "irm.penalty": 2, "data.source": "sites"},
]


def first_step(library, changes):
    stage = Trial.plan(toy(changes), library).stages[-1]
    step = Step(stage, stage.build_network(CPU.device), CPU)
    step.enter_training_mode()
    step.prepare(0, 0, 1)
    return step, next(feed.Feed(stage.data.train, CPU.device).batches([np.arange(12)]))


@pytest.mark.parametrize(
    ("name", "width", "count"),
    [
        ("preact_resnet18", 512, 11_171_274),
        ("resnet32", 64, 464_154),
        ("wrn40_2", 128, 2_243_546),
        ("cifar_resnet50", 2048, 23_520_842),
    ],
)
def test_parameter_counts(name, width, count):
    assert sum(p.numel() for p in BACKBONES[name]().parameters()) + 10 * (width + 1) == count


def test_preact_resnet18_matches_a_plain_one():
    ours, plain = BACKBONES["preact_resnet18"](), plain_lorot.preact_resnet18()
    plain.load_state_dict(dict(zip(plain.state_dict(), ours.state_dict().values(), strict=True)))
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(ours(images), plain(images))


def test_the_recipe_is_the_papers():
    config = recipes.lorot_ood()
    train = config.train
    assert (train.optimizer, train.momentum, train.weight_decay) == ("adam", 0.5, 0)
    assert (train.epochs, train.batch_size, train.augment) == (100, 64, "pad_crop")
    assert [train.lr_at(epoch) for epoch in (0, 49, 50, 99)] == pytest.approx(
        [1e-3, 1e-3, 1e-4, 1e-4]
    )
    lorot = config.tasks["lorot"]
    assert (lorot.weight, lorot.sides(32), lorot.boxes, config.ood.score) == (
        0.1,
        (2, 16),
        "batch",
        "kl",
    )


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_steps_match_an_obvious_loop(library, optimizer):
    changes = {"train.augment": "none", "lorot.weight": 0.3, "train.optimizer": optimizer}
    step, loaded = first_step(library, changes | {"train.weight_decay": 0.01})
    plain = step.stage.build_network(CPU.device).to(memory_format=torch.contiguous_format)
    reference = {
        "adam": torch.optim.Adam(plain.parameters(), 1e-3, (0.5, 0.999), weight_decay=0.01),
        "sgd": torch.optim.SGD(plain.parameters(), 1e-3, 0.5, weight_decay=0.01),
    }[optimizer]
    shard = Shard.whole(12)
    same_draws = Draws(step.generators["lorot"].clone_state(), shard)
    for _ in range(3):
        step(loaded, shard)
        batch = Batch(loaded.pixels.permute(0, 3, 1, 2) / 255, *loaded[1:])
        images, turns = step.stage.tasks[1].view(batch, same_draws)
        maps = plain.backbone(images.contiguous())
        class_loss = F.cross_entropy(plain.heads["classifier"](maps.flatten(1)), loaded.labels)
        pretext_loss = F.cross_entropy(plain.heads["lorot"](maps.mean(dim=(2, 3))), turns)
        reference.zero_grad()
        (class_loss + 0.3 * pretext_loss).backward()
        reference.step()
    torch.testing.assert_close(step.network.state_dict(), plain.state_dict(), atol=2e-4, rtol=1e-3)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        shapes = [
            tuple(a.shape)
            if isinstance(a, torch.Tensor)
            else a
            if isinstance(a, int | float)
            else None
            for a in arguments
        ]
        self.calls.append((function, shapes))
        return function(*arguments, **(keywords or {}))


PRETRAINING_ONLY = [
    {**PRETRAINING, "pretrain.tasks": tasks, "train.objective": "none"}
    for tasks in ("deepcluster", "rotation+gabor", "supervised", "supcon+lorot")
]
POLICIES = [{"train.policy": name} for name in ("autoaugment", "randaugment")]


@pytest.mark.parametrize("changes", EVERY_TASK + PRETRAINING_ONLY + POLICIES, ids=str)
def test_a_step_has_fixed_shapes_and_no_host_traffic(library, changes, monkeypatch):
    """What a CUDA graph needs: the same calls with the same shapes and Python numbers each time."""
    monkeypatch.setattr("raysweep.data.colour.keeps_shapes_fixed", lambda tensor: True)
    step, loaded = first_step(library, changes)
    step(loaded, Shard.whole(12))
    traces = []
    for _ in range(3):
        with Recorder() as recorder:
            step(loaded, Shard.whole(12))
        traces.append(recorder.calls)
    assert traces[0] == traces[1] == traces[2]
    names = {function.__name__.split(".")[0] for function, _ in traces[0]}
    assert not names & {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "equal"}


@pytest.mark.parametrize(
    ("tasks", "count"), [("lorot", 1), ("gabor", 1), ("gabor+lorot", 2), ("gabor+rotation", 1)]
)
def test_tasks_that_see_the_same_view_share_a_pass(library, tasks, count):
    step, loaded = first_step(library, {"lorot.variant": "e", "train.tasks": tasks})
    passes = []
    step.network.backbone.register_forward_hook(lambda *_: passes.append(1))
    step(loaded, Shard.whole(12))
    assert len(passes) == count


@pytest.mark.parametrize("changes", [*EVERY_TASK, {"train.precision": "bf16"}], ids=str)
def test_the_classifier_learns_beside_every_task(library, store, changes):
    record = run(toy({"train.epochs": 8, "train.lr_drops": "none", **changes}), library, store)
    assert record.metrics["test/accuracy"] == 100
    assert record.curves["train/loss"][-1] < record.curves["train/loss"][0]


@pytest.fixture(scope="module")
def upright(tmp_path_factory):
    """Images with a top and a left everywhere, so that any turned part can be told."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:16, :16]
    pattern = np.stack([y % 4 * 60, x % 4 * 60, 0 * x], axis=2)
    images = [
        pattern + np.array([0, 0, n % 2 * 150]) + rng.integers(40, size=pattern.shape)
        for n in range(400)
    ]
    file = tmp_path_factory.mktemp("upright") / "upright.parquet"
    write_parquet(file, [encode(image.astype(np.uint8)) for image in images], label=[0, 1] * 200)
    return file


@pytest.mark.parametrize(
    ("task", "changes", "least"),
    [
        ("lorot", {"lorot.patch": "6,8"}, 50),
        ("lorot", {"lorot.patch": "6,8", "lorot.boxes": "image"}, 50),
        *(
            ("lorot", {"lorot.variant": "e", "lorot.pooling": mode}, 70)  # of at most 81.25
            for mode in ("gap", "reduced", "dense")
        ),
        *(("rotation", {"rotation.mode": mode}, 95) for mode in ("all", "pt", "mt")),
    ],
    ids=str,
)
def test_a_pretext_head_learns_its_own_target(library, store, upright, task, changes, least):
    own = {"data.source": upright, "train.tasks": task, f"{task}.weight": 1, "train.epochs": 8}
    plain = {"train.augment": "none", "train.lr": 3e-3, "train.lr_drops": "none"}
    record = run(toy(own | plain | changes), library, store)
    assert record.curves[f"train/{task}/accuracy"][-1] > least


def test_adding_a_task_changes_neither_initial_weights_nor_augmentation(library):
    (with_task, _), (without, _) = (
        first_step(library, {"train.tasks": t}) for t in ("lorot", "none")
    )
    for name, value in without.network.state_dict().items():
        assert torch.equal(value, with_task.network.state_dict()[name])
    assert (
        with_task.generators["augment"].initial_seed()
        == without.generators["augment"].initial_seed()
    )


def test_a_seed_repeats_exactly_whether_data_is_resident_or_streamed(
    library, store, tmp_path, monkeypatch
):
    resident = run(toy(), library, store)
    monkeypatch.setattr(feed, "resident_budget", lambda device: 0)
    other = type(store)(tmp_path / "other")
    streamed = run(toy(), library, other)
    torch.testing.assert_close(weights(resident, store), weights(streamed, other), atol=0, rtol=0)
    assert resident.metrics == streamed.metrics
    assert run(toy({"seed": 1}), library, store).curves != resident.curves


def test_new_ood_sets_or_scores_need_no_training(library, store):
    first = run(toy(), library, store)
    trial = Trial.plan(toy({"ood.score": "energy"}), library)
    assert list(trial.run_stage(0, store, CPU)) == []
    second = store.result(trial.id)
    assert second.metrics["ood/grey/auroc"] == first.metrics["ood/grey/energy/auroc"]
    assert "val/auroc" in first.curves and "val/auroc" not in second.curves


def test_divergence_names_the_epoch(library, store):
    with pytest.raises(Diverged, match="epoch 1"):
        run(toy({"train.optimizer": "sgd", "train.lr": 1e30}), library, store)


@pytest.mark.parametrize("workers", [1, 2, 3])
@pytest.mark.parametrize("count", [6, 16, 17, 21, 50])
def test_an_epoch_visits_each_image_once_and_no_worker_gets_fewer_than_two(count, workers):
    visits = order.shuffled(np.zeros(count, int), np.random.default_rng(0))
    worlds = (replace(World(), rank=rank, size=workers) for rank in range(workers))
    parts = [part for world in worlds for part, _ in order.batches(visits, 8, world)]
    assert sorted(np.concatenate(parts)) == list(range(count))
    assert min(map(len, parts)) >= 2


def test_on_real_images_the_scores_point_the_right_way(real_data, store):
    from raysweep.data.library import Library

    changes = {
        "data.limit": 4000,
        "data.ood": "cifar100",
        "data.ood_val": "none",
        "train.epochs": 8,
    }
    config = recipes.lorot_ood().set(changes | {"model.backbone": "tiny"})
    metrics = run(config, Library(real_data), store).metrics
    assert metrics["test/accuracy"] > 35
    assert min(metrics[f"ood/cifar100/{score}auroc"] for score in ("", "msp/", "energy/")) > 53


@pytest.mark.parametrize("height", [1, 3])
def test_bf16_gradients_are_right_on_a_map_one_pixel_wide(height):
    layer = torch.nn.Conv2d(64, 64, 3, 2, 1).to(memory_format=torch.channels_last)
    maps = torch.randn(4, 64, height, 1).to(memory_format=torch.channels_last)
    expected = torch.autograd.grad(layer(maps).sum(), layer.weight)
    mend_cpu_bf16(layer)
    for _ in range(5):
        with torch.autocast("cpu", torch.bfloat16):
            actual = torch.autograd.grad(layer(maps).sum(), layer.weight)
        torch.testing.assert_close(actual, expected, atol=0.1, rtol=0.05)
