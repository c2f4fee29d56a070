"""Random numbers for one batch, drawn on the device."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Shard(NamedTuple):
    """This worker holds images `start:stop` of a batch of `total`."""

    start: int
    stop: int
    total: int

    @classmethod
    def whole(cls, count: int) -> "Shard":
        return cls(0, count, count)


@dataclass(frozen=True)
class Draws:
    """Every worker draws for the whole batch and keeps its own part.

    An image therefore gets the same numbers however many workers there are.
    """

    generator: torch.Generator
    shard: Shard

    def uniform(self, *shape: int) -> Tensor:
        """Floats in [0, 1), of `shape` for each image: [B, *shape]."""
        return self.for_batch(self.shard.total, *shape)[self.shard.start : self.shard.stop]

    def integers(self, high: int, *shape: int) -> Tensor:
        """Integers in [0, high), of `shape` for each image: [B, *shape]."""
        return (self.uniform(*shape) * high).long()

    def for_batch(self, *shape: int) -> Tensor:
        """Floats in [0, 1) that the whole batch shares."""
        return torch.rand(shape, generator=self.generator, device=self.generator.device)
