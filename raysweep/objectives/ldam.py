"""LDAM-DRW: Cao et al. (2019), Learning Imbalanced Datasets with Label-Distribution-Aware Margin
Loss. Rare classes get wider margins and, late in training, more weight.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysweep.objectives.base import Objective
from raysweep.settings import Fraction, NonNegative, Positive
from raysweep.tasks.base import Epoch, Features, Site, classification
from raysweep.tasks.heads import Cosine


class Ldam(Objective):
    name = "ldam"
    cosine_heads = True

    margin: NonNegative = 0.5  # the rarest class's
    scale: Positive = 30.0
    reweight_after: Fraction | None = 0.8
    beta: Fraction = 0.9999

    def head(self, site: Site) -> nn.Module:
        counts = (
            torch.tensor(np.bincount(site.train.labels, minlength=site.classes))
            .clamp_min(1)
            .double()
        )
        weights = (1 - self.beta) / (1 - self.beta**counts)
        head = Cosine(site.width, site.classes, self.scale)
        head.register_buffer("margins", (self.margin * (counts.min() / counts) ** 0.25).float())
        head.register_buffer("late_weights", (weights / weights.mean()).float())
        head.register_buffer("weights", torch.ones(site.classes))
        return head

    def plan_epoch(self, head: Any, epoch: Epoch) -> None:
        if self.reweight_after is not None and epoch.share_done >= self.reweight_after:
            head.weights.copy_(head.late_weights)

    def loss(self, head: Any, features: Features, targets: Tensor) -> dict[str, Tensor]:
        logits = head(features.vectors)
        margins = torch.zeros_like(logits).scatter(1, targets[:, None], head.margins[targets, None])
        losses = F.cross_entropy(logits - self.scale * margins, targets, reduction="none")
        weights = head.weights[targets]
        loss = (weights * losses).mean() / features.world.mean(weights[:, None])[0]
        return classification(logits, targets) | {"loss": loss}
