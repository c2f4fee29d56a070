"""Whole-image rotation, after Gidaris et al. (2018), and the LoRot paper's baselines with it.

all  The head sees all four quarter-turns of each image. Beside a classifier this is Hendrycks et
     al.'s Rotations (2019), with one pass over the upright batch and its turns together.
pt   Parallel task: the head sees a copy with one random turn, in a second pass.
mt   Multi-task: the classifier sees that turned image too.
da   Data augmentation: the classifier sees it, and there is no head.
"""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from raysweep.data.draws import Draws
from raysweep.errors import InputError
from raysweep.tasks.base import Batch, Features, Site, Task
from raysweep.tasks.heads import PretextHead
from raysweep.tasks.lorot import rotate_squares


class Rotation(Task):
    name = "rotation"
    saves_head = False
    validated = ("loss", "accuracy")

    mode: Literal["all", "pt", "mt", "da"] = "all"

    @property
    def shares_view(self) -> bool:  # type: ignore[override]
        return self.mode in ("mt", "da")

    @property
    def joins_pass(self) -> bool:  # type: ignore[override]
        return self.mode == "all"

    @property
    def has_head(self) -> bool:
        return self.mode != "da"

    def idle(self) -> set[str]:
        return set() if self.has_head else {"weight"}

    def check(self, site: Site) -> None:
        if not self.has_head and not site.tasks[0].is_main:
            raise InputError("rotation.mode=da has no loss of its own, so it cannot pretrain.")

    def head(self, site: Site) -> nn.Module:
        return PretextHead(site, 4) if self.has_head else nn.Identity()

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        if self.mode == "all":
            return four_turns(batch.images)
        corner = torch.zeros_like(turns := draws.integers(4))
        return rotate_squares(
            batch.images, corner, corner, corner + batch.images.shape[-1], turns
        ), turns

    def loss(self, head: Any, features: Features, targets: Tensor) -> dict[str, Tensor]:
        if not self.has_head:
            return {"loss": features.vectors.new_zeros(())}
        return super().loss(head, features, targets)

    def chance_loss(self, site: Site) -> float:
        return math.log(4)


def four_turns(images: Tensor) -> tuple[Tensor, Tensor]:
    """[4B, 3, H, W], upright images first, and each one's number of counter-clockwise turns."""
    pixels = images.permute(0, 2, 3, 1)
    turned = torch.cat([pixels.rot90(turns, (1, 2)).contiguous() for turns in range(4)])
    turns = torch.arange(turned.shape[0], device=images.device) // images.shape[0]
    return turned.permute(0, 3, 1, 2), turns
