"""Arjovsky et al. (2019), Invariant Risk Minimization, with its Colored MNIST settings.

The penalty is each source domain's squared derivative of the loss by a scale on the logits.
Steps are minibatch steps here; the original's are full-batch.
"""

from typing import Any

import torch
from torch import Tensor, nn

from raysweep.errors import InputError
from raysweep.objectives.base import Objective
from raysweep.settings import Natural, NonNegative
from raysweep.tasks.base import Features, Site, classification


class Irm(Objective):
    name = "irm"

    penalty: NonNegative = 91257.19
    warmup_steps: Natural = 190  # during which the penalty's weight is 1
    l2: NonNegative = 1.1079e-3

    def check(self, site: Site) -> None:
        if site.domains < 2:
            raise InputError("irm compares source domains, and this data has only one.")

    def head(self, site: Site) -> nn.Module:
        head = super().head(site)
        head.register_buffer("steps", torch.tensor(0))
        return head

    def loss(self, head: Any, features: Features, targets: Tensor) -> dict[str, Tensor]:
        logits = head(features.vectors).float()
        slopes = features.by_domain(scale_derivatives(logits, targets))
        penalty = slopes.mean(dim=1).square().mean()
        figures = classification(logits, targets)
        loss = figures["loss"] + self._penalty_weight(head) * penalty
        return figures | {"loss": loss, "risk": figures["loss"], "penalty": penalty}

    def total_loss(self, loss: Tensor, head: Any, network: nn.Module) -> Tensor:
        squares = torch.stack([parameter.square().sum() for parameter in network.parameters()])
        return (loss + self.l2 * squares.sum()) / self._penalty_weight(head).clamp_min(1)

    def after_update(self, head: Any, network: nn.Module) -> None:
        head.steps += 1

    def _penalty_weight(self, head: Any) -> Tensor:
        return torch.full_like(head.steps, self.penalty, dtype=torch.float).masked_fill(
            head.steps < self.warmup_steps, 1
        )


def scale_derivatives(logits: Tensor, labels: Tensor) -> Tensor:
    """d CE(s · logits) / ds at s = 1, for each image."""
    return (logits.softmax(dim=1) * logits).sum(dim=1) - logits.gather(1, labels[:, None])[:, 0]
