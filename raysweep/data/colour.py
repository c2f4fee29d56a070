"""Colour augmentation that draws per image. Images are floats in [0, 1], [B, 3, H, W]."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from raysweep.data.draws import Draws

# ImageNet's principal colour directions, each times its eigenvalue (Krizhevsky et al., 2012).
LIGHTING = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
) * [0.2175, 0.0188, 0.0045]
HUE = 3


def keeps_shapes_fixed(tensor: Tensor) -> bool:
    """Choosing images would make a GPU wait. A CPU waits for nothing, and is spared the work."""
    return tensor.device.type != "cpu"


def apply_to(
    chosen: Tensor, change: Callable[..., Tensor], images: Tensor, *each: Tensor
) -> Tensor:
    """`change(images, *each)` where `chosen`, and elsewhere `images`, which may be overwritten."""
    if keeps_shapes_fixed(images):
        return torch.where(chosen[:, None, None, None], change(images, *each), images)
    if len(rows := chosen.nonzero()[:, 0]):
        images[rows] = change(images[rows], *(values[rows] for values in each))
    return images


def grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def jitter(images: Tensor, strengths: Sequence[float], chance: float, draws: Draws) -> Tensor:
    """torchvision's ColorJitter: brightness, contrast, saturation and hue, in a random order."""
    images = images.contiguous()  # whole planes are far quicker to mix than interleaved pixels
    chosen, order, amounts = (
        draws.uniform() < chance,
        draws.uniform(4).argsort(dim=1),
        draws.uniform(4),
    )
    for position in range(4):
        for kind, (change, strength) in enumerate(zip(_CHANGES, strengths, strict=True)):
            if strength:
                low, high = (
                    (-strength, strength) if kind == HUE else (max(0, 1 - strength), 1 + strength)
                )
                amount = (low + (high - low) * amounts[:, kind]).view(-1, 1, 1, 1)
                images = apply_to(chosen & (order[:, position] == kind), change, images, amount)
    return images


def random_grey(images: Tensor, chance: float, draws: Draws) -> Tensor:
    return apply_to(draws.uniform() < chance, lambda own: grey(own).expand_as(own), images)


def lighting(images: Tensor, deviation: float, draws: Draws) -> Tensor:
    """A normal shift along the principal colour directions. As published, it is not clipped."""
    normal = torch.special.ndtri(draws.uniform(3).clamp(1e-6, 1 - 1e-6))
    return images + (deviation * normal @ _lighting_on(images.device).T)[:, :, None, None]


def mixup(
    images: Tensor, labels: Tensor, classes: int, alpha: float, draws: Draws
) -> tuple[Tensor, Tensor]:
    """Each image and its one-hot label blended with another's, by one Beta draw for the batch."""
    samples = _beta_samples(alpha, images.device)
    share = samples[(draws.for_batch(1) * len(samples)).long()]
    partners = draws.uniform().argsort()
    one_hot = (labels[:, None] == torch.arange(classes, device=labels.device)).float()
    return images[partners].lerp(images, share), one_hot[partners].lerp(one_hot, share)


def brightness(images: Tensor, factor: Tensor) -> Tensor:
    return (images * factor).clamp_(0, 1)


def contrast(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(grey(images).mean(dim=(2, 3), keepdim=True), images, factor).clamp_(0, 1)


def saturation(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(grey(images), images, factor).clamp_(0, 1)


def hue(images: Tensor, shift: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    value = images.amax(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    lead = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sextant = torch.where(value == red, green - blue, lead) / chroma.clamp_min(1e-12) + 6 * shift
    turn = sextant + torch.arange(5, 0, -2, device=images.device).view(3, 1, 1)
    turn -= 6 * (turn / 6).floor_()
    return value - chroma * torch.minimum(turn, 4 - turn).clamp_(0, 1)


_CHANGES = brightness, contrast, saturation, hue


@cache
def _lighting_on(device: torch.device) -> Tensor:
    return torch.tensor(LIGHTING, dtype=torch.float, device=device)


@cache
def _beta_samples(alpha: float, device: torch.device) -> Tensor:
    """A table to draw from, since torch's own Beta takes no generator."""
    return torch.tensor(
        np.random.default_rng(0).beta(alpha, alpha, 1 << 16), dtype=torch.float, device=device
    )
