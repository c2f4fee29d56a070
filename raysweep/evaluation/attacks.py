"""Projected gradient descent within an L∞ ball, on pixels in [0, 1]. Sizes are in 255ths."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from raysweep.data.splits import ImageSet
from raysweep.evaluation.inference import Inference
from raysweep.hashing import derive_seed
from raysweep.settings import Positive, Settings
from raysweep.tasks.base import Batch

# Steps, and each one's size for a radius of 8.
ATTACKS = {"pgd20": (20, 2.0), "pgd100": (100, 0.3)}


class EvalSettings(Settings):
    attacks: tuple[Literal["pgd20", "pgd100"], ...] = ()
    attack_radius: Positive = 8.0

    def idle(self) -> set[str]:
        return set() if self.attacks else {"attack_radius"}


def pgd(
    loss: Callable[[Sequence[Tensor]], Tensor],
    clean: Sequence[Tensor],
    starts: Sequence[Tensor],
    steps: int,
    step: float,
    radius: float,
) -> list[Tensor]:
    """Inputs near `clean` that raise `loss`. `starts` are uniform in [0, 1), of the same shapes."""
    bounds = [((x - radius / 255).clamp_min(0), (x + radius / 255).clamp_max(1)) for x in clean]
    inputs = [x + (2 * start - 1) * radius / 255 for x, start in zip(clean, starts, strict=True)]
    for _ in range(steps):
        inputs = [
            x.clamp(*limits).requires_grad_() for x, limits in zip(inputs, bounds, strict=True)
        ]
        with torch.enable_grad():
            gradients = torch.autograd.grad(loss(inputs), inputs)
        inputs = [
            x.detach().add(g.sign(), alpha=step / 255)
            for x, g in zip(inputs, gradients, strict=True)
        ]
    return [x.clamp(*limits) for x, limits in zip(inputs, bounds, strict=True)]


def attacked_logits(inference: Inference, images: ImageSet, name: str, radius: float) -> Tensor:
    """In evaluation mode, against the class loss alone, from one random start."""
    steps, step = ATTACKS[name]
    generator = torch.Generator(inference.world.device).manual_seed(derive_seed(name))

    def attack(batch: Batch) -> Tensor:
        def loss(inputs: Sequence[Tensor]) -> Tensor:
            return F.cross_entropy(
                inference.network(inputs[0]), batch.labels, ignore_index=-1, reduction="sum"
            )

        start = torch.empty_like(batch.images).uniform_(generator=generator)
        return inference.network(
            *pgd(loss, [batch.images], [start], steps, step * radius / 8, radius)
        )

    return inference.gather(images, attack)
