"""Heads that several tasks share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysweep.models.backbone import full_precision
from raysweep.tasks.base import Site

WEIGHT_STD = 0.01


class Cosine(nn.Module):
    """Scaled cosines between vectors and each output's own direction."""

    def __init__(self, inputs: int, outputs: int, scale: float = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(F.normalize(torch.empty(outputs, inputs).uniform_(-1, 1)))
        self.scale = scale

    def forward(self, vectors: Tensor) -> Tensor:
        with full_precision(vectors):
            return self.scale * F.linear(F.normalize(vectors.float()), F.normalize(self.weight))


def output_layer(site: Site, inputs: int, outputs: int) -> nn.Module:
    """Linear, except beside a cosine classifier, where the LoRot code uses plain cosines."""
    return Cosine(inputs, outputs) if site.tasks[0].cosine_heads else nn.Linear(inputs, outputs)


class PretextHead(nn.Module):
    """AlexNet's two dense layers and an output layer. On other backbones, just the output."""

    def __init__(self, site: Site, outputs: int) -> None:
        super().__init__()
        width = site.backbone.head_width
        self.hidden, self.output = nn.Sequential(), output_layer(site, width or site.width, outputs)
        if width:
            self.hidden.extend([nn.Dropout(), nn.Linear(site.width, width), nn.ReLU(inplace=True)])
            self.hidden.extend([nn.Dropout(), nn.Linear(width, width)])
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=WEIGHT_STD)
                nn.init.zeros_(layer.bias)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.output(self.hidden(vectors).relu() if self.hidden else vectors)
