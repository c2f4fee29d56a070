"""The scores that need only the logits."""

import math

from torch import Tensor

from raysweep.evaluation.scores.base import OodScore


class Kl(OodScore):
    """KL(uniform ‖ softmax), the LoRot paper's score."""

    name = "kl"

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        return -math.log(logits.shape[1]) - logits.log_softmax(dim=1).mean(dim=1)


class Msp(OodScore):
    """The largest softmax probability."""

    name = "msp"

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1).amax(dim=1)


class Energy(OodScore):
    name = "energy"

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        return logits.logsumexp(dim=1)
