"""Batched colour augmentation and policies, against torchvision one image at a time."""

import pytest
import torch
import torchvision.transforms as T
from scipy.stats import beta, ks_2samp, kstest
from torchvision.transforms.autoaugment import _apply_op

from raysweep.data import colour, policies
from tests.support import draws


def photos(count):
    noise = torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    return 0.1 + 0.7 * torch.nn.functional.interpolate(noise, 32, mode="bilinear")


@pytest.mark.parametrize(
    ("name", "amounts"),
    [(n, (0.6, 1.4)) for n in ("brightness", "contrast", "saturation")] + [("hue", (-0.1, 0.4))],
)
def test_each_colour_change(name, amounts):
    ours = getattr(colour, name)(photos(2), torch.tensor(amounts).view(2, 1, 1, 1))
    theirs = [
        getattr(T.functional, f"adjust_{name}")(*pair)
        for pair in zip(photos(2), amounts, strict=True)
    ]
    torch.testing.assert_close(ours, torch.stack(theirs), atol=1e-5, rtol=0)


OPERATIONS = [
    *(
        (name, sign * 0.27)
        for name in ("ShearX", "ShearY", "Brightness", "Color", "Contrast", "Sharpness")
        for sign in (1, -1)
    ),
    *((name, amount) for name in ("TranslateX", "TranslateY", "Rotate") for amount in (9.3, -4.6)),
    *(
        ("Posterize", 4.0),
        ("Solarize", 113.3),
        ("Invert", 0.0),
        ("Equalize", 0.0),
        ("AutoContrast", 0.0),
        ("Identity", 0.0),
    ),
]


@pytest.mark.parametrize("flat", [False, True])
def test_each_operation_in_one_batch(flat):
    pixels = (255 * (photos(len(OPERATIONS)) * (not flat) + 0.4 * flat)).byte()
    ours = policies.Operations.of(OPERATIONS, 32, pixels.device).apply(
        pixels.clone(), torch.arange(len(pixels))
    )
    for operation, image, changed in zip(OPERATIONS, pixels, ours, strict=True):
        theirs = _apply_op(image, *operation, T.InterpolationMode.NEAREST, None)
        assert ((changed.int() - theirs).abs() > 1).float().mean() < 0.005, operation


WHOLE = {
    "jitter": (
        lambda x, d: colour.jitter(x, (0.4, 0.4, 0.4, 0.1), 0.8, d),
        T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
    ),
    "grey": (lambda x, d: colour.random_grey(x, 0.2, d), T.RandomGrayscale(0.2)),
    "autoaugment": (
        lambda x, d: policies.apply_policy(x, "autoaugment", d),
        T.AutoAugment(T.AutoAugmentPolicy.CIFAR10),
    ),
    "randaugment": (lambda x, d: policies.apply_policy(x, "randaugment", d), T.RandAugment()),
}


@pytest.mark.parametrize(("ours", "theirs"), WHOLE.values(), ids=WHOLE)
def test_images_draw_for_themselves_as_in_torchvision_on_either_path(ours, theirs, monkeypatch):
    torch.manual_seed(0)
    pixels = (255 * photos(1)[0]).byte()
    images = (pixels / 255).repeat(800, 1, 1, 1)
    batched, singly = (
        ours(images.clone(), draws(800)),
        torch.stack([theirs(pixels) for _ in images]) / 255,
    )
    changes = [
        ((result - images).abs().mean(dim=(1, 2, 3)) * 40).round() for result in (batched, singly)
    ]
    assert ks_2samp(*changes, method="asymp").statistic < 0.08
    monkeypatch.setattr(colour, "keeps_shapes_fixed", lambda tensor: True)
    torch.testing.assert_close(ours(images[:100].clone(), first_of(draws(800), 100)), batched[:100])


def first_of(own, count):
    return type(own)(own.generator, own.shard._replace(stop=count))


def test_mixup_blends_images_and_labels_alike_by_a_beta_draw():
    labels, shares = torch.arange(8), []
    for seed in range(300):
        images, blended = colour.mixup(
            torch.eye(8).view(8, 8, 1, 1), labels, 8, 2.0, draws(8, seed)
        )
        torch.testing.assert_close(images.view(8, 8), blended)
        shares.append(blended.diagonal().min().item())
    assert kstest(shares, beta(2, 2).cdf).pvalue > 0.01
