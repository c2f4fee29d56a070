"""Gabor reconstruction, from Albuquerque et al. (2020).

A decoder that mirrors the encoder draws the image's edges as a bank of Gabor filters finds them.
The paper gives only the steps' order; the normalisation and the threshold are our choices.
"""

import math
from functools import reduce
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysweep.data.draws import Draws
from raysweep.errors import InputError
from raysweep.models.backbone import full_precision
from raysweep.settings import Fraction
from raysweep.tasks.base import Batch, Features, Site, Task

# The paper lists seven angles, but -π/2 gives the same kernel as π/2.
ANGLES = tuple(eighths * math.pi / 8 for eighths in (0, 1, 2, 4, -1, -2))
LUMA = (0.299, 0.587, 0.114)
LONGEST_EXACT_MIRROR = 8


class Gabor(Task):
    name = "gabor"
    head_caption = "Gabor targets, and what the decoder draws."

    threshold: Fraction = 0.1

    def check(self, site: Site) -> None:
        if len(trace_convolutions(site)) < 2 or not site.backbone.is_convolutional:
            raise InputError(
                "gabor decodes a convolutional backbone's feature map, and this backbone gives "
                "only a vector. Use another task or backbone."
            )

    def head(self, site: Site) -> nn.Module:
        return Decoder(site)

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        return batch.images, batch.images

    def loss(self, head: Any, features: Features, targets: Tensor) -> dict[str, Tensor]:
        edges = head.edges(targets, self.threshold)
        return {"loss": F.binary_cross_entropy_with_logits(head(features.maps).float(), edges)}

    def illustrate(self, batch: Batch, draws: Draws) -> dict[str, Tensor]:
        return {"gabor target": Edges()(batch.images, self.threshold)}

    def illustrate_head(self, head: Any, images: Tensor, maps: Tensor) -> dict[str, Tensor]:
        return {
            "target": head.edges(images, self.threshold),
            "reconstruction": head(maps).sigmoid(),
        }

    def chance_loss(self, site: Site) -> float:
        return math.log(2)


def kernel(angle: float) -> np.ndarray:
    """11×11, which is what OpenCV makes of the paper's size 10."""
    import cv2

    return cv2.getGaborKernel((10, 10), sigma=4, theta=angle, lambd=10, gamma=0.5, psi=0)


class Edges(nn.Module):
    """Images in [0, 1] to binary maps [B, 1, H, W]."""

    bank: Tensor
    luma: Tensor

    def __init__(self) -> None:
        super().__init__()
        kernels = torch.tensor(np.stack([kernel(angle) for angle in ANGLES]))
        kernels = kernels / kernels.sum(dim=(1, 2), keepdim=True)
        self.register_buffer("bank", kernels[:, None].float(), persistent=False)
        self.register_buffer("luma", torch.tensor(LUMA), persistent=False)

    def forward(self, images: Tensor, threshold: float) -> Tensor:
        with full_precision(images):
            return torch.cat([self._rise(part) > threshold for part in images.split(16)]).float()

    def _rise(self, images: Tensor) -> Tensor:
        """By how much the strongest filter brightens each pixel."""
        # With every plane as a channel of one picture, the filters use the whole vector unit.
        count, _, height, width = images.shape
        planes = images.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
        padded = F.pad(planes.contiguous(memory_format=torch.channels_last), [5] * 4, "reflect")
        kernels = self.bank[:, None].repeat(1, 3 * count, 1, 1, 1)
        responses = (F.conv2d(padded, each, groups=3 * count) for each in kernels)
        rise = reduce(torch.Tensor.clamp_min_, responses).clamp_(0, 1).sub_(planes)
        grey = rise.permute(0, 2, 3, 1).reshape(-1, 3) @ self.luma
        return grey.view(1, height, width, count).permute(3, 0, 1, 2)


class Decoder(nn.Module):
    """Undoes the backbone's convolutions from last to first, ending in one channel of logits."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.edges = Edges()
        layers: list[nn.Module] = []
        channels, side = site.channels, site.side
        traced = trace_convolutions(site)
        for convolution, before, after in reversed(traced):
            if side != after:
                layers.append(nn.Upsample(after))
            if convolution is traced[0][0]:
                layers.append(_transposed(convolution, channels, 1, before, after))
            else:
                layers.append(
                    _transposed(convolution, channels, convolution.in_channels, before, after)
                )
                layers += [nn.BatchNorm2d(convolution.in_channels), nn.ReLU(inplace=True)]
            channels, side = convolution.in_channels, before
        self.layers, self.size = nn.Sequential(*layers), site.size

    def forward(self, maps: Tensor) -> Tensor:
        logits = self.layers(maps)
        # A backbone that pads outside its convolutions leaves the mirror a few pixels off.
        return logits if logits.shape[-1] == self.size else F.interpolate(logits, self.size)


def trace_convolutions(site: Site) -> list[tuple[nn.Conv2d, int, int]]:
    """The convolutions to mirror, with the side of each one's input and output.

    A deep network's mirror has only the first convolution that reaches each resolution.
    """
    traced = []

    def note(module: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        traced.append((module, inputs[0].shape[-1], output.shape[-1]))

    convolutions = [module for module in site.backbone.modules() if isinstance(module, nn.Conv2d)]
    hooks = [module.register_forward_hook(note) for module in convolutions]
    with torch.no_grad():
        site.backbone(torch.zeros(1, 3, site.size, site.size))
    for hook in hooks:
        hook.remove()
    if len(traced) <= LONGEST_EXACT_MIRROR:
        return traced
    first_at = {after: (module, before, after) for module, before, after in reversed(traced)}
    return [first_at[after] for after in sorted(first_at, reverse=True) if after >= site.side]


def _transposed(
    original: nn.Conv2d, inputs: int, outputs: int, before: int, after: int
) -> nn.Module:
    size, stride = original.kernel_size[0], original.stride[0]
    padding = size // 2 if isinstance(original.padding, str) else original.padding[0]
    shortfall = before - ((after - 1) * stride - 2 * padding + size)
    extra = min(max(shortfall, 0), stride - 1)
    return nn.ConvTranspose2d(inputs, outputs, size, stride, padding, output_padding=extra)
