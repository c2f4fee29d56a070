"""Real-time SOLOv2 (Wang et al., 2020), in its light 448 configuration.

Each cell of five grids predicts a class and a kernel, which it applies to shared mask features.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysweep.errors import InputError
from raysweep.models.backbone import full_precision
from raysweep.objectives.detection.base import Detector, Result, Scene, Sides, probe_levels
from raysweep.settings import Count
from raysweep.tasks.base import Features, Site

GRIDS = (40, 36, 24, 16, 12)
STRIDES = (8, 8, 16, 32, 32)
OBJECT_SIDES = ((1, 56), (28, 112), (56, 224), (112, 448), (224, 896))
CENTRE = 0.2  # the share of an object's box, around its centroid, whose cells predict it


class Solo(Detector):
    name = "solov2"
    measure = "mask"

    short_sides: Sides = (352, 384, 416, 448, 480, 512)
    test_side: Count = 448
    longest_side: Count = 768

    def check(self, site: Site) -> None:
        super().check(site)
        objects = site.train.annotations.objects if site.train.annotations else []
        if not all(own.get("segmentation") for image in objects for own in image):
            raise InputError("solov2 needs every object's segmentation. For boxes use retinanet.")

    def head(self, site: Site) -> nn.Module:
        return SoloHead(
            [level.shape[1] for level in probe_levels(site)], self.channels, site.classes
        )

    def loss(self, head: Any, features: Features, targets: Any) -> dict[str, Tensor]:
        from torchvision.ops import sigmoid_focal_loss

        logits, kernels, maps = head(features.levels)
        wanted, dice = torch.zeros_like(logits), []
        height, width = (4 * side for side in maps.shape[2:])
        for n, scene in enumerate(targets):
            masks = F.pad(scene.masks(), (0, width - scene.size[1], 0, height - scene.size[0]))
            cells, owners = assign(scene.boxes(), masks)
            for cell, label in dict(zip(cells, scene.labels[owners].tolist(), strict=True)).items():
                wanted[n, cell, label] = 1
            truth = (F.avg_pool2d(masks[:, None], 4) >= 0.5).float().flatten(1)[owners]
            drawn = _draw(kernels[n, cells], maps[n]).flatten(1)
            overlap = 2 * (drawn * truth).sum(1) / (drawn.square().sum(1) + truth.sum(1) + 0.002)
            dice.append(1 - overlap)
        focal = sigmoid_focal_loss(logits, wanted, reduction="sum") / (wanted.sum() + 1)
        mean_dice = torch.cat(dice).sum() / max(1, sum(map(len, dice)))
        return {"loss": focal + 3 * mean_dice, "focal": focal, "dice": mean_dice}

    def detect(
        self, head: Any, levels: Sequence[Tensor], scenes: Sequence[Scene]
    ) -> list[list[Result]]:
        return [list(_instances(*own)) for own in zip(*head(levels), scenes, strict=True)]


class SoloHead(nn.Module):
    def __init__(self, widths: Sequence[int], channels: int, classes: int) -> None:
        from torchvision.ops import FeaturePyramidNetwork

        super().__init__()
        half = channels // 2
        self.classes = nn.Sequential(
            _block(channels, channels), _block(channels, channels), _conv(channels, classes)
        )
        self.kernels = nn.Sequential(
            _block(channels + 2, channels), _block(channels, channels), _conv(channels, half)
        )
        self.branches = nn.ModuleList([_block(channels, half)])
        for rounds in (1, 2, 3):
            inputs = [channels + 2 * (rounds == 3)] + [half] * (rounds - 1)
            steps = (
                step
                for n in inputs
                for step in (_block(n, half), nn.Upsample(scale_factor=2, mode="bilinear"))
            )
            self.branches.append(nn.Sequential(*steps))
        self.fuse = _block(half, half, size=1)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=0.01)
        nn.init.constant_(self.classes[-1].get_parameter("bias"), -math.log(99))  # a prior of 0.01
        self.pyramid = FeaturePyramidNetwork(list(widths), channels)

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Class logits and kernels, [B, cells, ·], and the mask features at stride 4."""
        p2, p3, p4, p5 = self.pyramid({str(n): level for n, level in enumerate(levels)}).values()
        p6 = _resize(p5[:, :, ::2, ::2], p5.shape[2:])
        inputs = (_resize(p2, p3.shape[2:]), p3, p4, p5, p6)
        grids = [
            _resize(_with_coordinates(x), (side, side))
            for x, side in zip(inputs, GRIDS, strict=True)
        ]
        logits = torch.cat([self.classes(grid[:, :-2]).flatten(2) for grid in grids], dim=2)
        kernels = torch.cat([self.kernels(grid).flatten(2) for grid in grids], dim=2)
        parts = (
            branch(x)
            for branch, x in zip(self.branches, (p2, p3, p4, _with_coordinates(p5)), strict=True)
        )
        return logits.mT.float(), kernels.mT.float(), self.fuse(sum(parts)).float()


def assign(boxes: Tensor, masks: Tensor) -> tuple[list[int], list[int]]:
    """Each positive cell, numbered across the five grids, and the object that it predicts."""
    cells, owners = [], []
    shape = np.array(masks.shape[1:])
    for owner, ((left, top, right, bottom), mask) in enumerate(
        zip(boxes.tolist(), masks, strict=True)
    ):
        if not len(inside := mask.nonzero()):
            continue
        extent, first = np.array([bottom - top, right - left]), 0
        centroid = inside.float().mean(dim=0).cpu().numpy()
        for grid, (smallest, largest) in zip(GRIDS, OBJECT_SIDES, strict=True):
            if smallest <= math.sqrt(extent.prod()) <= largest:
                low, middle, high = (
                    np.floor((centroid + side * CENTRE / 2 * extent) / shape * grid)
                    for side in (-1, 0, 1)
                )
                low = np.maximum(low, middle - 1).clip(min=0).astype(int)
                high = np.minimum(high, middle + 1).clip(max=grid - 1).astype(int)
                own = [
                    first + y * grid + x
                    for y in range(low[0], high[0] + 1)
                    for x in range(low[1], high[1] + 1)
                ]
                cells += own
                owners += [owner] * len(own)
            first += grid * grid
    return cells, owners


def matrix_nms(masks: Tensor, labels: Tensor, scores: Tensor) -> Tensor:
    """The scores, lowered by overlap with better masks of the same class. Best first."""
    flat = masks.flatten(1).float()
    with full_precision(flat):
        shared = flat @ flat.T
    overlaps = (shared / (flat.sum(1) + flat.sum(1)[:, None] - shared)).triu(1) * (
        labels[:, None] == labels
    )
    suppressed = overlaps.amax(dim=0)[:, None]
    return scores * (-2 * (overlaps**2 - suppressed**2)).exp().amin(dim=0)


def _instances(logits: Tensor, kernels: Tensor, maps: Tensor, scene: Scene) -> Iterator[Result]:
    from pycocotools.mask import encode

    peaks, strides = [], []
    for own, side, stride in zip(
        logits.sigmoid().split([g * g for g in GRIDS]), GRIDS, STRIDES, strict=True
    ):
        grid = own.T.reshape(-1, side, side)
        peaks.append((grid * (grid == F.max_pool2d(grid, 2, 1, 1)[:, :-1, :-1])).flatten(1).T)
        strides += [stride] * side**2
    scores = torch.cat(peaks)
    cells, labels = (scores > 0.1).nonzero().T
    soft = _draw(kernels[cells], maps)
    areas = (soft > 0.5).sum(dim=(1, 2))
    scores = scores[cells, labels] * (soft * (soft > 0.5)).sum(dim=(1, 2)) / areas.clamp_min(1)
    order = scores.argsort(descending=True)
    if not len(kept := order[(areas > cells.new_tensor(strides)[cells])[order]][:500]):
        return
    scores = matrix_nms(soft[kept] > 0.5, labels[kept], scores[kept])
    for n in scores.argsort(descending=True)[: min(100, int((scores >= 0.05).sum()))]:
        padded = _resize(soft[kept[n]][None, None], [4 * side for side in maps.shape[1:]])
        mask = _resize(
            padded[:, :, : scene.size[0], : scene.size[1]],
            (scene.image["height"], scene.image["width"]),
        )
        outline = encode(np.asfortranarray((mask[0, 0] > 0.5).byte().cpu().numpy()))
        yield {"label": int(labels[kept[n]]), "score": float(scores[n]), "segmentation": outline}


def _draw(kernels: Tensor, maps: Tensor) -> Tensor:
    with full_precision(maps):
        return torch.tensordot(kernels, maps, dims=1).sigmoid()


def _with_coordinates(maps: Tensor) -> Tensor:
    y, x = torch.meshgrid(
        *(torch.linspace(-1, 1, n, device=maps.device) for n in maps.shape[2:]), indexing="ij"
    )
    return torch.cat(
        [maps, torch.stack([x, y]).to(maps.dtype).expand(len(maps), -1, -1, -1)], dim=1
    )


def _resize(maps: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(maps, tuple(size), mode="bilinear")


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def _block(inputs: int, outputs: int, size: int = 3) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(
        convolution, nn.GroupNorm(math.gcd(32, outputs), outputs), nn.ReLU(inplace=True)
    )
