import math

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from raysweep.data.draws import Shard
from raysweep.errors import Diverged, InputError
from raysweep.evaluation.inference import Inference
from raysweep.models import BACKBONES, ModelSettings
from raysweep.objectives.irm import Irm
from raysweep.tasks import deepcluster, gabor
from raysweep.tasks.base import Epoch, Features, Site
from raysweep.tasks.heads import PretextHead
from raysweep.tasks.rotation import four_turns
from raysweep.training.stage import probe
from raysweep.trial import Trial
from tests.support import CPU, pretrained, run, toy


def size(module):
    return sum(parameter.numel() for parameter in module.parameters())


def site(backbone, side):
    built, *shape = probe(ModelSettings(backbone=backbone), side)
    return Site(built, side, *shape, classes=0, train=None, tasks=(gabor.Gabor(),))


@pytest.mark.parametrize(
    ("name", "encoder", "decoder"),
    [("alexnet_bn", 2_472_000, 2_455_745), ("alexnet_bn_wide", 3_738_336, 3_725_953)],
)
def test_alexnet_sizes(name, encoder, decoder):
    assert (size(BACKBONES[name]()), size(gabor.Decoder(site(name, 224)))) == (encoder, decoder)


def test_alexnet_head_sizes():
    where = site("alexnet_bn", 224)
    with torch.device("meta"):
        assert [size(PretextHead(where, n)) for n in (4, 10_000)] == [54_550_532, 95_504_144]


@pytest.mark.parametrize(
    ("backbone", "side", "map_side"),
    [("alexnet_bn", *pair) for pair in ((224, 6), (227, 6), (160, 4), (128, 3), (64, 1))]
    + [("preact_resnet18", 32, 4), ("resnet32", 33, 9), ("tiny", 17, 3)],
)
def test_the_decoder_returns_to_the_inputs_size(backbone, side, map_side):
    where = site(backbone, side)
    maps = torch.zeros(2, where.channels, where.side, where.side)
    assert (where.side, gabor.Decoder(where).layers(maps).shape) == (map_side, (2, 1, side, side))


@pytest.mark.parametrize(
    ("eighths", "expected"),
    [
        (0, (7.648910, -0.376603, -0.457833, 0.822578)),
        (1, (13.204076, -0.142092, -0.484658, 0.271984)),
        (2, (19.685528, -0.055810, -0.371706, -0.371706)),
        (-2, (19.685528, 0.676634, -0.371706, -0.371706)),
    ],
)
def test_gabor_kernels(eighths, expected):
    kernel = gabor.kernel(eighths * math.pi / 8)
    assert (kernel.sum(), kernel[0, 0], kernel[5, 0], kernel[0, 5]) == pytest.approx(
        expected, abs=1e-6
    )


def test_gabor_targets_known_answers():
    images = torch.full((2, 3, 32, 32), 0.25)
    images[1, :, :, 16:] = 0.75
    flat, step = gabor.Edges()(images, 0.1)
    assert not flat.any()
    assert step[0].tolist() == [[float(x in (13, 14, 15, 17, 18, 19, 20)) for x in range(32)]] * 32


def test_gabor_targets_match_opencv_with_all_seven_filters():
    image = 0.4 * cv2.resize(np.random.default_rng(0).random((8, 8, 3)), (48, 48))
    kernels = [gabor.kernel(eighths * math.pi / 8) for eighths in (0, 1, 2, 4, -1, -2, -4)]
    filtered = np.max([cv2.filter2D(image, -1, k / k.sum()) for k in kernels], axis=0).clip(0, 1)
    expected = (filtered - image) @ [0.299, 0.587, 0.114] > 0.1
    ours = gabor.Edges()(torch.tensor(image).float().permute(2, 0, 1)[None], 0.1)
    assert 0.1 < expected.mean() < 0.9 and (ours[0, 0].numpy() == expected).all()


def test_sobel_known_answer():
    backbone = BACKBONES["alexnet_bn_wide"]()
    columns = torch.arange(8.0).expand(1, 3, 8, 8) * backbone.std + backbone.mean
    assert backbone.prepare(columns)[0, :, 3, 3].tolist() == pytest.approx([-8, 0], abs=1e-4)


def test_rotation_holds_all_four_turns():
    images = torch.rand(3, 3, 5, 5)
    turned, turns = four_turns(images)
    assert turns.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert torch.equal(turned, torch.cat([images.rot90(k, (2, 3)) for k in range(4)]))


def irm_head():
    head = torch.nn.Identity()
    head.steps = torch.tensor(0)
    return head


def test_irm_penalty_known_answer():
    features = Features(None, torch.tensor([[2.0, 0], [0, 1]]), CPU, Shard.whole(2), None)
    assert Irm().loss(irm_head(), features, torch.tensor([0, 0]))["penalty"] == pytest.approx(
        0.060677, abs=1e-6
    )


def test_irm_matches_its_definition_before_and_after_the_switch():
    network, head = torch.nn.Linear(4, 3), irm_head()
    inputs, labels = torch.randn(10, 4), torch.randint(3, (10,))
    task = Irm(penalty=50, warmup_steps=1, l2=0.01)
    for weight in (1, 50):
        features = Features(None, network(inputs), CPU, Shard.whole(10), None, domain_count=2)
        loss = task.loss(head, features, labels)["loss"]
        ours = task.total_loss(loss, head, network)
        task.after_update(head, network)
        scale = torch.tensor(1.0, requires_grad=True)
        risks = [F.cross_entropy(scale * network(inputs[d::2]), labels[d::2]) for d in range(2)]
        penalties = [torch.autograd.grad(r, scale, create_graph=True)[0] ** 2 for r in risks]
        squares = sum(p.square().sum() for p in network.parameters())
        expected = (sum(risks) / 2 + 0.01 * squares + weight * sum(penalties) / 2) / weight
        torch.testing.assert_close(ours, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(x, network.weight) for x in (ours, expected))
        )


@pytest.mark.parametrize("count", [20, 200])
def test_whitening_matches_scikit_learn(count):
    from sklearn.decomposition import PCA

    features = torch.randn(count, 50, generator=torch.Generator().manual_seed(0)) * torch.linspace(
        1, 3, 50
    )
    ours = deepcluster.Whitening(features, 8)(features)
    theirs = F.normalize(
        torch.tensor(PCA(8, whiten=True, svd_solver="full").fit_transform(features))
    )
    torch.testing.assert_close(ours @ ours.T, (theirs @ theirs.T).float(), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "features", [torch.zeros(9, 4), torch.eye(6)[:, :4], torch.ones(3, 8) * torch.arange(8)]
)
def test_zero_vectors_and_constant_columns_stay_finite(features):
    assert deepcluster.Whitening(features, 256)(features).isfinite().all()


def test_copies_of_three_vectors_in_eight_clusters():
    features = torch.eye(3).repeat(20, 1)
    assignments = deepcluster.k_means(
        deepcluster.Whitening(features, 256)(features), 8, 0, False
    ).numpy()
    assert len(set(assignments)) == 3
    visited = deepcluster.sample_uniformly(assignments, np.random.default_rng(0))
    assert len(visited) == 60 and len(set(assignments[visited])) == 3


def test_clusters_are_sampled_equally_whatever_their_size():
    assignments = np.repeat([0, 2, 5], [3, 27, 270])
    visited = deepcluster.sample_uniformly(assignments, np.random.default_rng(0))
    assert all(
        98 <= count <= 101 for count in np.unique(assignments[visited], return_counts=True)[1]
    )
    assert len(set(visited[visited >= 30])) == (visited >= 30).sum()


def test_too_few_images_for_the_clusters(library, store):
    few = {"pretrain.limit": 44, "train.objective": "none"}
    with pytest.raises(InputError, match="100 clusters of 40 images"):
        Trial.plan(pretrained("deepcluster", few | {"deepcluster.clusters": 100}), library)
    record = run(pretrained("deepcluster", few | {"deepcluster.clusters": 4}), library, store)
    assert record.metrics["pretrain/deepcluster/dimensions"] <= 39
    assert record.metrics["pretrain/deepcluster/clusters"] == 4


def test_features_that_are_not_finite_name_the_epoch(library, store, monkeypatch):
    monkeypatch.setattr(
        Inference, "vectors", lambda self, batch: torch.full((len(batch.images), 256), math.nan)
    )
    with pytest.raises(Diverged, match="features are not finite in epoch 1"):
        run(pretrained("deepcluster"), library, store)


@pytest.mark.parametrize("sample", [10_000, 30])
def test_clustering_resets_the_head_and_leaves_batchnorm_alone(library, monkeypatch, sample):
    monkeypatch.setattr(deepcluster, "LARGEST_PCA_SAMPLE", sample)
    config = pretrained(
        "deepcluster",
        {"deepcluster.clusters": 3, "deepcluster.dimensions": 2, "model.sobel": False},
    )
    stage = Trial.plan(config, library).stages[0]
    network = stage.build_network(CPU.device)
    head, before = (
        network.heads["deepcluster"],
        {k: v.clone() for k, v in network.state_dict().items()},
    )
    inference = Inference(network, 16, CPU, False)
    stage.tasks[0].plan_epoch(head, Epoch(0, stage.data.train, inference, np.random.default_rng(0)))
    changed = {
        key for key, value in network.state_dict().items() if not torch.equal(value, before[key])
    }
    assert changed == {"heads.deepcluster.assignments", "heads.deepcluster.output.weight"}
    colours = stage.data.train.pixels.read(stage.data.train.rows).mean(axis=(1, 2)).argmax(axis=1)
    assert len(set(zip(colours, head.assignments.tolist(), strict=True))) == 3


def test_logits_do_not_depend_on_the_batch(library):
    stage = Trial.plan(toy(), library).stages[0]
    network = stage.build_network(CPU.device)
    together = Inference(network, 16, CPU, False).logits(stage.data.train)
    first = (
        torch.tensor(stage.data.train.pixels.read(stage.data.train.rows[:1])).permute(0, 3, 1, 2)
        / 255
    )
    torch.testing.assert_close(network(first), together[:1])
