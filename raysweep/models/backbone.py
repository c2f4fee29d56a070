"""What every backbone offers to the tasks."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Statistics = tuple[Sequence[float], Sequence[float]]

UNNORMALISED = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
CIFAR = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """Images in [0, 1], [B, 3, H, W], to feature maps [B, C, h, w].

    Normalisation is the first layer, so weights always meet the input that they were trained on.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, layers: nn.Module, statistics: Statistics = UNNORMALISED) -> None:
        super().__init__()
        self.layers = layers
        for name, values in zip(("mean", "std"), statistics, strict=True):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers((images - self.mean) / self.std)

    def embed(self, maps: Tensor) -> Tensor:
        """The vectors [B, D] that a classifier sees."""
        return global_average(maps)


class FlatBackbone(Backbone):
    """Its classifier sees the whole final map, not the average."""

    def embed(self, maps: Tensor) -> Tensor:
        return maps.flatten(1)


def global_average(maps: Tensor) -> Tensor:
    # Not `mean`: its gradient is not channels-last, which slows every layer's backward pass.
    return F.avg_pool2d(maps, maps.shape[2:]).flatten(1)
