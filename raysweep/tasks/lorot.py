"""Localizable rotation: Moon et al. (2022), Tailoring Self-Supervision for Supervised Learning.

One square of each training image is turned in place, and a linear head tells by how much. The
classifier sees the same altered image. Unlike in the authors' code, LoRot-I's square can reach the
last row and column, and LoRot-E takes one forward pass instead of two.
"""

import math
from dataclasses import replace
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysweep.data.augment import pick
from raysweep.data.draws import Draws
from raysweep.errors import InputError
from raysweep.models.backbone import global_average
from raysweep.settings import NonNegative, Positive, plain
from raysweep.tasks.base import Batch, Features, Site, Task, classification
from raysweep.tasks.heads import output_layer


class LoRot(Task):
    name = "lorot"
    shares_view = True
    validated = ("loss", "accuracy")

    variant: Literal["i", "e"] = "i"
    weight: NonNegative = 0.1
    # LoRot-I's smallest and largest side, in pixels or, below 1, as a share of the image.
    patch: tuple[Positive, Positive] = (2.0, 0.5)
    boxes: Literal["batch", "image"] = "batch"
    pooling: Literal["gap", "reduced", "dense"] = "gap"

    def idle(self) -> set[str]:
        return {"pooling"} if self.variant == "i" else {"patch", "boxes"}

    def identity(self, site: Site) -> dict[str, Any]:
        in_pixels = {"patch": self.sides(site.size)} if self.variant == "i" else {}
        return super().identity(site) | in_pixels

    def sides(self, size: int) -> tuple[int, int]:
        smallest, largest = (int(side if side >= 1 else side * size) for side in self.patch)
        return smallest, largest

    def check(self, site: Site) -> None:
        if self.variant == "i":
            smallest, largest = self.sides(site.size)
            if not 2 <= smallest <= largest <= site.size or any(
                s > 1 and s % 1 for s in self.patch
            ):
                raise InputError(
                    f"lorot.patch={plain(self.patch)} does not fit data.size={site.size}. "
                    f"Give the smallest and largest side, in whole pixels from 2 to {site.size}."
                )
        elif site.size % 2:
            raise InputError(f"LoRot-E needs an even data.size, not {site.size}.")
        elif self.pooling != "gap" and site.side < 2:
            raise InputError(
                f"lorot.pooling={self.pooling} needs a feature map of at least 2×2, and this "
                f"backbone gives one vector at data.size={site.size}. Use gap."
            )

    def head(self, site: Site) -> nn.Module:
        if self.variant == "i":
            return output_layer(site, site.channels, 4)
        side = {"gap": 1, "reduced": 2, "dense": site.side}[self.pooling]
        return output_layer(site, site.channels * side * side, 16)

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        if self.variant == "e":
            labels = draws.integers(16)
            return rotate_quadrants(batch.images, labels), labels
        turns = draws.integers(4)
        box = self.draw_box(batch.images.shape[-1], draws)
        return rotate_squares(batch.images, *box, turns), turns

    def illustrate(self, batch: Batch, draws: Draws) -> dict[str, Tensor]:
        variants = replace(self, variant="i", boxes="image"), replace(self, variant="e")
        return {f"lorot {task.variant}": task.view(batch, draws)[0] for task in variants}

    def chance_loss(self, site: Site) -> float:
        return math.log(4 if self.variant == "i" else 16)

    def draw_box(self, size: int, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
        """Top, left and side: [1] each if the batch shares its box, or else [B]."""
        chance = draws.for_batch(1, 3) if self.boxes == "batch" else draws.uniform(3)
        smallest, largest = self.sides(size)
        side = smallest + (chance[:, 0] * (largest - smallest + 1)).long()
        top, left = (chance[:, 1:].T * (size - side + 1)).long()
        return top, left, side

    def loss(self, head: Any, features: Features, targets: Tensor) -> dict[str, Tensor]:
        if self.variant == "i" or self.pooling == "gap":
            pooled = global_average(features.maps)
        elif self.pooling == "reduced":
            pooled = F.adaptive_avg_pool2d(features.maps, 2).flatten(1)
        else:
            pooled = features.maps.flatten(1)
        return classification(head(pooled), targets)


def rotate_quadrants(images: Tensor, labels: Tensor) -> Tensor:
    """LoRot-E: label 4q + k turns quadrant q, counted row by row, k times."""
    half = images.shape[-1] // 2
    top, left = labels // 8 * half, labels // 4 % 2 * half
    return rotate_squares(images, top, left, torch.full_like(top, half), labels % 4)


def rotate_squares(
    images: Tensor, top: Tensor, left: Tensor, side: Tensor, turns: Tensor
) -> Tensor:
    """Turn one square of each image counter-clockwise, as one gather of fixed shape."""
    top, left, side, turns = (value[:, None, None] for value in (top, left, side, turns))
    steps = torch.arange(images.shape[-1], device=images.device)
    y, x = steps[:, None] - top, steps - left  # relative to the square
    inside = ((y >= 0) & (y < side)) & ((x >= 0) & (x < side))
    # Where each pixel of the turned square comes from: mirror the axes, then swap them.
    mirrored_y = torch.where((turns == 1) | (turns == 2), side - 1 - y, y)
    mirrored_x = torch.where(turns >= 2, side - 1 - x, x)
    swapped = turns % 2 == 1
    rows = torch.where(inside, torch.where(swapped, mirrored_x, mirrored_y), y) + top
    columns = torch.where(inside, torch.where(swapped, mirrored_y, mirrored_x), x) + left
    return pick(images.permute(0, 2, 3, 1), rows, columns).permute(0, 3, 1, 2)
