"""torchvision's AutoAugment and RandAugment, drawn per image and run on whole batches.

Each operation at each magnitude is a row of a table, in one of a few families. A round of
augmentation is then one call for each family, whatever the images drew.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from raysweep.data import colour
from raysweep.data.draws import Draws

Operation = tuple[str, float]  # torchvision's name, and a signed magnitude

WARPS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
CURVES = ("Brightness", "Posterize", "Solarize", "Invert")
FAMILIES = (
    WARPS,
    CURVES,
    ("Equalize",),
    ("AutoContrast",),
    ("Contrast",),
    ("Color",),
    ("Sharpness",),
)


@dataclass(frozen=True)
class Operations:
    """One row for each operation."""

    family: Tensor  # -1 for one that changes nothing
    factor: Tensor
    warp: Tensor  # [2, 3], from a pixel's place in [-1, 1] to where it is read
    curve: Tensor  # [256]

    @classmethod
    def of(cls, operations: Sequence[Operation], size: int, device: torch.device) -> "Operations":
        families = [
            next((n for n, own in enumerate(FAMILIES) if name in own), -1) for name, _ in operations
        ]
        return cls(
            torch.tensor(families, device=device),
            torch.tensor([1.0 + amount for _, amount in operations], device=device),
            torch.tensor([_warp(*operation, size) for operation in operations], device=device),
            torch.stack([_curve(*operation) for operation in operations]).to(device),
        )

    def apply(self, pixels: Tensor, rows: Tensor) -> Tensor:
        """Operation `rows[n]` on uint8 image n of [B, 3, H, W]."""
        factor = self.factor[rows].view(-1, 1, 1, 1)
        calls: list[tuple[Any, ...]] = [
            (_warped, self.warp[rows]),
            (_through, self.curve[rows, None].expand(-1, 3, -1)),
            (_equalised,),
            (_stretched,),
            (lambda own, by: _bytes(colour.contrast(own / 255, by)), factor),
            (lambda own, by: _bytes(colour.saturation(own / 255, by)), factor),
            (_sharpened, factor),
        ]
        for family, (change, *arguments) in enumerate(calls):
            pixels = colour.apply_to(self.family[rows] == family, change, pixels, *arguments)
        return pixels


def apply_policy(images: Tensor, name: str, draws: Draws) -> Tensor:
    """Two operations on each image in [0, 1]."""
    size, pixels = images.shape[-1], _bytes(images).contiguous()
    operations, chances = _policy(name, size, images.device)
    # AutoAugment draws one pair of operations, and RandAugment draws each by itself.
    pairs = draws.integers(len(chances), 1 if name == "autoaugment" else 2).expand(-1, 2)
    for turn, pair in enumerate(pairs.unbind(1)):
        rows = 1 + 4 * pair + 2 * turn + draws.integers(2)
        pixels = operations.apply(pixels, rows * (draws.uniform() < chances[pair, turn]))
    return pixels / 255


@cache
def _policy(name: str, size: int, device: torch.device) -> tuple[Operations, Tensor]:
    """Identity, then each pair's operations with either sign; and each one's chance, [pairs, 2]."""
    from torchvision.transforms import AutoAugment, AutoAugmentPolicy, RandAugment

    if name == "autoaugment":
        learnt = AutoAugment(
            AutoAugmentPolicy.CIFAR10 if size <= 64 else AutoAugmentPolicy.IMAGENET
        )
        space, pairs = learnt._augmentation_space(10, (size, size)), learnt.policies
    else:
        space = RandAugment()._augmentation_space(31, (size, size))
        pairs = [[(operation, 1.0, 9)] * 2 for operation in space]
    operations = [("Identity", 0.0)]
    for operation, _, level in (step for pair in pairs for step in pair):
        magnitudes, signed = space[operation]
        amount = float(magnitudes[level]) if magnitudes.ndim else 0.0
        operations += [(operation, amount), (operation, -amount if signed else amount)]
    chances = torch.tensor([[chance for _, chance, _ in pair] for pair in pairs], device=device)
    return Operations.of(operations, size, device), chances


def _warp(name: str, amount: float, size: int) -> list[list[float]]:
    cos, sin, shift = (
        math.cos(math.radians(amount)),
        math.sin(math.radians(amount)),
        -2 * int(amount) / size,
    )
    warps: dict[str, list[list[float]]] = {
        "ShearX": [[1, amount, amount], [0, 1, 0]],  # about the top left corner
        "ShearY": [[1, 0, 0], [amount, 1, amount]],
        "TranslateX": [[1, 0, shift], [0, 1, 0]],
        "TranslateY": [[1, 0, 0], [0, 1, shift]],
    }
    return warps.get(name, [[cos, -sin, 0], [sin, cos, 0]])


def _curve(name: str, amount: float) -> Tensor:
    levels = torch.arange(256)
    if name == "Brightness":
        levels = (levels * (1 + amount)).clamp(0, 255)
    elif name == "Posterize":
        levels = levels & -(1 << (8 - int(amount)))
    elif name in ("Solarize", "Invert"):
        levels = torch.where(levels >= amount, 255 - levels, levels)
    return levels.byte()


def _bytes(images: Tensor) -> Tensor:
    return (images * 255).round_().byte()


def _warped(pixels: Tensor, warps: Tensor) -> Tensor:
    grid = F.affine_grid(warps, list(pixels.shape), align_corners=False)
    return F.grid_sample(pixels.float(), grid, "nearest", align_corners=False).byte()


def _through(pixels: Tensor, curves: Tensor) -> Tensor:
    return curves.gather(2, pixels.flatten(2).long()).view(pixels.shape)


def _equalised(pixels: Tensor) -> Tensor:
    levels = pixels.flatten(2).long()
    counts = levels.new_zeros(*levels.shape[:2], 256).scatter_add_(
        2, levels, torch.ones_like(levels)
    )
    step = (levels.shape[2] - counts.gather(2, levels.amax(dim=2, keepdim=True))) // 255
    curves = ((counts.cumsum(2) - counts + step // 2) // step.clamp_min(1)).clamp_max(255)
    unchanged = torch.arange(256, device=pixels.device)
    return _through(pixels, torch.where(step > 0, curves, unchanged).byte())


def _stretched(pixels: Tensor) -> Tensor:
    low, high = pixels.amin(dim=(2, 3), keepdim=True), pixels.amax(dim=(2, 3), keepdim=True)
    return torch.where(
        high > low, ((pixels - low) * (255 / (high - low).clamp_min(1))).byte(), pixels
    )


def _sharpened(pixels: Tensor, factor: Tensor) -> Tensor:
    images = pixels.float()
    inner = images[:, :, 1:-1, 1:-1]
    rows = images[:, :, :-2] + images[:, :, 1:-1] + images[:, :, 2:]
    blurred = ((rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:] + 4 * inner) / 13).round_()
    inner.copy_(torch.lerp(blurred, inner, factor).clamp_(0, 255))
    return images.byte()
