"""The LoRot paper's other losses, against known answers and slow, obvious versions."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from raysweep import recipes
from raysweep.data.draws import Shard
from raysweep.data.index import Column, Index
from raysweep.data.sampling import long_tailed
from raysweep.errors import InputError
from raysweep.evaluation.attacks import attacked_logits, pgd
from raysweep.evaluation.metrics import accuracies
from raysweep.evaluation.scorer import Scorer
from raysweep.evaluation.scores.logits import Kl
from raysweep.objectives.ldam import Ldam
from raysweep.objectives.sla import Sla
from raysweep.restore import Restored
from raysweep.tasks.base import Batch, Epoch, Features
from raysweep.tasks.heads import Cosine
from raysweep.tasks.rotation import Rotation
from raysweep.tasks.supcon import SupCon
from raysweep.trial import Trial
from tests.support import CPU, PRETRAINING, draws, run, toy, weights
from tests.test_training import first_step

TAIL = [5000, 2997, 1796, 1077, 645, 387, 232, 139, 83, 50]


def features(vectors):
    return Features(None, vectors, CPU, Shard.whole(len(vectors)), None)


def site(library, **changes):
    return replace(Trial.plan(toy(), library).stages[0].site, **changes)


@pytest.mark.parametrize("mode", ["pt", "mt", "da"])
def test_rot_baselines_turn_whole_images_and_only_pt_hides_it_from_the_classifier(library, mode):
    images = torch.rand(32, 3, 6, 6)
    turned, turns = Rotation(mode=mode).view(Batch(images, None, None, None), draws(32))
    assert torch.equal(
        turned, torch.stack([x.rot90(int(k), (1, 2)) for x, k in zip(images, turns, strict=True)])
    )
    step, loaded = first_step(
        library, {"train.tasks": "rotation", "rotation.mode": mode, "train.augment": "none"}
    )
    seen = []
    step.network.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    step(loaded, Shard.whole(12))
    upright = torch.equal(seen[0], loaded.pixels.permute(0, 3, 1, 2) / 255)
    assert (len(seen), upright) == ((2, True) if mode == "pt" else (1, False))


def test_rotations_takes_one_pass_over_five_copies_and_has_its_own_score(library, store):
    changes = {"train.tasks": "rotation", "ood.score": "rotations"}
    step, loaded = first_step(library, changes)
    sizes = []
    step.network.backbone.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    step(loaded, Shard.whole(12))
    assert sizes == [60]

    model = Restored.of(run(toy(changes), library, store).id, store)
    network, images = model.inference.network.eval(), torch.rand(3, 3, 16, 16)
    guesses = (
        network.heads["rotation"](network.classify(images.rot90(k, (2, 3)))[0]) for k in range(4)
    )
    losses = [
        F.cross_entropy(own, torch.full((3,), k), reduction="none") for k, own in enumerate(guesses)
    ]
    scorer = Scorer.fit(model.inference, model.trial.data.train, model.trial.config.ood)
    torch.testing.assert_close(
        scorer(images)[2][:, 0].float(), Kl().score(None, network(images)) - sum(losses) / 4
    )


def test_sla_matches_its_definition(library):
    head, labels, vectors = (
        Sla().head(site(library, width=8)),
        torch.tensor([2, 0, 1, 1, 2]),
        torch.randn(20, 8),
    )
    _, targets = Sla().view(Batch(torch.rand(5, 3, 4, 4), labels, None, None), None)
    assert targets.tolist() == [4 * y + k for k in range(4) for y in labels.tolist()]
    joint, plain = head.joint(vectors), head(vectors[:5])
    teacher = torch.tensor(
        [
            [sum(joint[5 * k + n, 4 * c + k].item() for k in range(4)) / 4 for c in range(3)]
            for n in range(5)
        ]
    ).softmax(1)
    distilled = (teacher * (teacher.log() - plain.log_softmax(1))).sum(1).mean()
    expected = F.cross_entropy(joint, targets) + F.cross_entropy(plain, labels) + distilled
    ours = Sla().loss(head, features(vectors), targets)["loss"]
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, head.joint.weight) for x in (ours, expected))
    )


def supcon(vectors, labels, temperature):
    loss = SupCon(temperature=temperature).loss(torch.nn.Identity(), features(vectors), labels)[
        "loss"
    ]
    return float(loss) * 0.07 / temperature


@pytest.mark.parametrize(("temperature", "expected"), [(1, 0.551445), (0.5, 0.239545)])
def test_supcon_known_answers(temperature, expected):
    labels = torch.tensor([0, 0, 1, 1])
    assert supcon(torch.eye(2)[labels], labels, temperature) == pytest.approx(expected, abs=1e-6)


def test_supcon_matches_a_loop_over_anchors():
    z, labels = (
        F.normalize(torch.randn(12, 5)),
        torch.tensor([0, 1, 2, 0, 0, 1]).repeat_interleave(2),
    )
    terms = []
    for i in range(12):
        others = sum(math.exp(z[i] @ z[a] / 0.1) for a in range(12) if a != i)
        positives = [p for p in range(12) if p != i and labels[p] == labels[i]]
        terms.append(np.mean([-math.log(math.exp(z[i] @ z[p] / 0.1) / others) for p in positives]))
    assert supcon(z, labels, 0.1) == pytest.approx(np.mean(terms), rel=1e-5)


def test_supclr_adds_lorot_by_its_weight_and_then_leaves_the_backbone_alone(library, store):
    changes = PRETRAINING | {
        "pretrain.source": "same",
        "pretrain.tasks": "lorot+supcon",
        "train.tasks": "none",
    }
    record = run(toy(changes | {"train.frozen": "all"}), library, store)
    curves = {name.removeprefix("pretrain/train/"): c[0] for name, c in record.curves.items()}
    assert curves["loss"] == pytest.approx(
        curves["supcon/loss"] + 0.1 * curves["lorot/loss"], rel=1e-5
    )
    before, after = (
        weights(replace(record, stages=record.stages[:1]), store),
        weights(record, store),
    )
    assert all(torch.equal(before[key], after[key]) for key in after if key.startswith("backbone."))
    assert record.fingerprints["pretrain"] == record.fingerprints["train"]


def balanced_index(classes, each):
    blank = Column(np.array([""]), np.zeros(classes * each, int))
    label = Column(np.arange(classes).astype(str), np.arange(classes * each) % classes)
    return Index(rows := np.arange(classes * each), rows, label, blank, blank, blank)


@pytest.mark.parametrize(
    ("ratio", "counts", "of_a_hundred"),
    [
        (0.01, TAIL, (477, 5, 10_847)),
        (0.02, [5000, 3237, 2096, 1357, 878, 568, 368, 238, 154, 100], (480, 10, 12_608)),
        (0.05, [5000, 3584, 2569, 1842, 1320, 946, 678, 486, 348, 250], (485, 25, 15_907)),
    ],
)
def test_long_tails(ratio, counts, of_a_hundred):
    ten, hundred = (
        np.bincount(index.label.codes[long_tailed(index, np.ones(50_000, bool), ratio)])
        for index in (balanced_index(10, 5000), balanced_index(100, 500))
    )
    assert (ten.tolist(), (hundred[1], hundred[-1], hundred.sum())) == (counts, of_a_hundred)


def test_ldam_drw_known_answers(library):
    where = site(library, classes=10, width=64)
    head = Ldam().head(
        replace(where, train=replace(where.train, labels=np.repeat(np.arange(10), TAIL)))
    )
    assert sum(p.numel() for p in head.parameters()) == 464_144 - (464_154 - 650)
    assert head.margins[[0, 9]].tolist() == pytest.approx([0.1581, 0.5], abs=1e-4)

    def loss(*labels):
        return (
            Ldam()
            .loss(head, features(torch.zeros(len(labels), 64)), torch.tensor(labels))["loss"]
            .item()
        )

    assert [loss(0), loss(9)] == pytest.approx([6.9416, 17.1972], abs=1e-3)
    Ldam().plan_epoch(head, Epoch(159 / 200, None, None, None))
    assert loss(0, 9) == pytest.approx((6.9416 + 17.1972) / 2, abs=1e-3)
    Ldam().plan_epoch(head, Epoch(160 / 200, None, None, None))
    assert head.weights[[0, 9]].tolist() == pytest.approx([0.0506, 3.9927], abs=1e-4)
    assert loss(0, 9) == pytest.approx((0.0506 * 6.9416 + 3.9927 * 17.1972) / 4.0433, abs=1e-3)


def test_under_ldam_the_pretext_head_is_an_unscaled_cosine(library):
    head = first_step(library, {"train.objective": "ldam"})[0].network.heads["lorot"]
    assert isinstance(head, Cosine) and head.scale == 1


def test_the_papers_schedules():
    imbalanced = recipes.imbalanced().train
    rates = [imbalanced.lr_at(epoch + 0.5) for epoch in (0, 1, 4, 5, 159, 160, 180)]
    assert rates == pytest.approx([0.02, 0.04, 0.1, 0.1, 0.1, 1e-3, 1e-5])
    assert [recipes.adversarial().train.lr_at(e) for e in (0, 100, 200)] == pytest.approx(
        [0.1, 0.0500005, 1e-6]
    )
    assert [recipes.coco_retinanet().train.lr_at(e) for e in (0, 7.9, 8, 11)] == pytest.approx(
        [1e-5, 1e-2, 1e-3, 1e-4]
    )
    assert [recipes.coco_solov2().train.lr_at(e) for e in (26.9, 27, 32.9, 33)] == pytest.approx(
        [1e-2, 1e-3, 1e-3, 1e-4]
    )


def test_balanced_and_top_five_accuracy(library):
    images = replace(site(library).train.take(np.arange(4)), labels=np.array([0, 0, 0, 6]))
    figures = accuracies(torch.arange(7.0, 0, -1).expand(4, 7), images)
    assert figures == {"accuracy": 75, "balanced_accuracy": 50, "top5": 75}


@pytest.mark.parametrize("seed", range(5))
def test_pgd_never_leaves_its_ball_or_the_pixel_range(seed):
    torch.manual_seed(seed)
    clean, direction = (torch.rand(4, 3, 8, 8) * 1.2 - 0.1).clamp(0, 1), torch.randn(4, 3, 8, 8)
    original, visited = clean.clone(), []

    def loss(inputs):
        visited.append(inputs[0].detach())
        return (inputs[0] * direction).sin().sum()

    visited += pgd(loss, [clean], [torch.rand_like(clean)], 10, 3 + seed, 8)
    assert torch.equal(clean, original) and (visited[-1] - clean).abs().max() == pytest.approx(
        8 / 255, abs=1e-6
    )
    assert all(
        (x - clean).abs().max() <= 8 / 255 + 1e-6 and x.min() >= 0 and x.max() <= 1 for x in visited
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pgd_agrees_with_foolbox_and_defeats_an_undefended_model(real_data, store):
    import foolbox

    from raysweep.data.library import Library

    small = {
        "model.backbone": "tiny",
        "data.limit": 3000,
        "train.epochs": 10,
        "data.ood": "none",
        "data.ood_val": "none",
    }
    model = Restored.of(run(recipes.lorot_ood().set(small), Library(real_data), store).id, store)
    test, network = model.trial.data.test.take(np.arange(300)), model.inference.network.eval()
    assert accuracies(model.inference.logits(test), test)["accuracy"] > 35
    assert accuracies(attacked_logits(model.inference, test, "pgd20", 8), test)["accuracy"] < 3

    images, labels = (
        torch.tensor(test.pixels.read(test.rows)).permute(0, 3, 1, 2) / 255,
        torch.tensor(test.labels),
    )
    attack = foolbox.attacks.LinfPGD(abs_stepsize=2 / 255, steps=20, random_start=False)
    theirs = attack(foolbox.PyTorchModel(network, (0, 1)), images, labels, epsilons=8 / 255)[1]
    (ours,) = pgd(
        lambda x: F.cross_entropy(network(x[0]), labels, reduction="sum"),
        [images],
        [torch.full_like(images, 0.5)],
        20,
        2,
        8,
    )
    assert ((ours - theirs).abs() < 1e-5).float().mean() > 0.98


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.objective": "sla"}, "lorot cannot alter them"),
        ({"train.objective": "ldam", "train.mixup": 1}, "which ldam cannot take"),
        ({"ood.score": "rotations"}, "needs a rotation head"),
        ({"train.lighting": 0.1, "train.attack_steps": 1}, "train.lighting leaves"),
        ({"train.frozen": "stem"}, "Unknown part of tiny in train.frozen"),
        ({"train.objective": "retinanet", "train.tasks": "none"}, "no COCO annotations"),
        (PRETRAINING | {"pretrain.tasks": "rotation", "rotation.mode": "da"}, "cannot pretrain"),
    ],
)
def test_what_cannot_be_combined_is_refused(library, changes, message):
    with pytest.raises(InputError, match=message):
        Trial.plan(toy(changes), library)
