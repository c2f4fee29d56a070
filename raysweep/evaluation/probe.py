"""Fixed images on which a restored network can be checked without its data."""

import torch
from torch import Tensor

from raysweep.evaluation.scorer import Scorer
from raysweep.models.network import Network

LOGITS_KEPT = 16


def probe_images(count: int, size: int) -> Tensor:
    """Waves in [0, 1], [count, 3, size, size]. No generator is sure to stay the same."""
    steps = torch.arange(size) / size
    number = torch.arange(1.0, 3 * count + 1).view(count, 3, 1, 1)
    return 0.5 + 0.4 * torch.sin((5 + number) * steps + 2 * number * steps[:, None] + number)


@torch.no_grad()
def probe_logits(network: Network, size: int) -> list[float]:
    images = probe_images(2, size).to(network.backbone.mean.device)
    return network.eval()(images)[:, :LOGITS_KEPT].flatten().tolist()


@torch.no_grad()
def probe_scores(scorer: Scorer, size: int) -> list[float]:
    """The chosen score's values."""
    images = probe_images(2, size).to(scorer.network.backbone.mean.device)
    _, _, scores = scorer.chosen().eval()(images)
    return scores.flatten().tolist()
