"""A backbone with its tasks' heads."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from raysweep.models.backbone import Backbone

CLASSIFIER = "classifier"


class Network(nn.Module):
    def __init__(self, backbone: Backbone, heads: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.backbone = backbone
        self.heads = nn.ModuleDict(heads)

    def forward(self, images: Tensor) -> Tensor:
        """Class logits. The head runs in float32, since bf16 logits would tie OOD scores."""
        maps = self.backbone(images)
        with torch.autocast(images.device.type, enabled=False):
            return self.heads[CLASSIFIER](self.backbone.embed(maps.float()))
