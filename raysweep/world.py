"""Where a trial runs: a device, and this process's place among the trial's workers."""

import socket
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


class _Sum(torch.autograd.Function):
    """A sum over workers. So is its gradient, since every worker's loss depends on the result."""

    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        dist.all_reduce(total := tensor.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _Sum.forward(context, gradients[0])


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class World:
    device: torch.device = field(default_factory=best_device)
    rank: int = 0
    size: int = 1

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    @property
    def hardware(self) -> str:
        return torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU"

    def share(self, count: int) -> tuple[int, int]:
        """The range of `count` items that falls to this worker."""
        return count * self.rank // self.size, count * (self.rank + 1) // self.size

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum over workers, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def from_chief(self, tensor: Tensor) -> Tensor:
        """The chief's value, in place."""
        if self.size > 1:
            dist.broadcast(tensor, 0)
        return tensor

    def chief_says(self, yes: bool) -> bool:
        if self.size == 1:
            return yes
        return bool(self.from_chief(torch.tensor(int(yes), device=self.device)))

    def from_each(self, own: T) -> list[T]:
        everyone = [own] * self.size
        if self.size > 1:
            dist.all_gather_object(everyone, own)
        return everyone

    def hosts(self) -> list[str]:
        return sorted(set(self.from_each(socket.gethostname())))

    def whole(self, rows: Tensor, start: int, total: int) -> Tensor:
        """The whole batch, of which this worker has `rows` from `start`. Gradients flow back."""
        if self.size == 1:
            return rows
        before, after = (
            rows.new_zeros(n, *rows.shape[1:]) for n in (start, total - start - len(rows))
        )
        return _Sum.apply(torch.cat([before, rows, after]))

    def mean(self, rows: Tensor) -> Tensor:
        """The mean of every worker's `rows` [n, D] together."""
        totals = self.sum(torch.cat([rows.sum(dim=0), rows.new_full((1,), len(rows))]))
        return totals[:-1] / totals[-1]

    def join(self, parts: list[Tensor]) -> Tensor:
        """Every worker's `parts`, concatenated in order."""
        if self.size == 1:
            return torch.cat(parts)
        gathered = self.from_each([torch.cat(parts).cpu()] if parts else [])
        joined = torch.cat([part for own in gathered for part in own])
        return joined.to(parts[0].device if parts else self.device)
