"""Rotation: Gidaris et al. (2018), Unsupervised Representation Learning by Predicting Rotations.

The batch holds all four quarter-turns of each image, and the head tells which it sees.
"""

import math

import torch
from torch import Tensor, nn

from raysweep.data.draws import Draws
from raysweep.tasks.base import Batch, Site, Task
from raysweep.tasks.heads import PretextHead


class Rotation(Task):
    name = "rotation"
    saves_head = False
    validated = ("loss", "accuracy")

    def head(self, site: Site) -> nn.Module:
        return PretextHead(site, 4)

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        return four_turns(batch.images)

    def chance_loss(self, site: Site) -> float:
        return math.log(4)


def four_turns(images: Tensor) -> tuple[Tensor, Tensor]:
    """[4B, 3, H, W], upright images first, and each one's number of counter-clockwise turns."""
    pixels = images.permute(0, 2, 3, 1)
    turned = torch.cat([pixels.rot90(turns, (1, 2)).contiguous() for turns in range(4)])
    turns = torch.arange(len(turned), device=images.device) // len(images)
    return turned.permute(0, 3, 1, 2), turns
