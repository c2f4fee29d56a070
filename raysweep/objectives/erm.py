"""Plain classification: empirical risk minimisation with cross-entropy."""

from typing import Any

from torch import Tensor

from raysweep.objectives.base import Objective
from raysweep.tasks.base import Features, classification


class Erm(Objective):
    name = "erm"
    takes_mixup = True

    def loss(self, head: Any, features: Features, targets: Tensor) -> dict[str, Tensor]:
        return classification(head(features.vectors), targets)
