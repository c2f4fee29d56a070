"""Batches of cached pixels on a device, from its memory or from disk."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raysweep.data.splits import ImageSet

READ_AHEAD = 4


class Loaded(NamedTuple):
    pixels: Tensor  # uint8 [B, S, S, 3]
    labels: Tensor
    positions: Tensor  # of these images in their set
    domains: Tensor


class Feed:
    """Keeps a set on the device if it fits, and otherwise reads a few batches ahead."""

    def __init__(self, images: ImageSet, device: torch.device) -> None:
        self.images = images
        self.device = device
        self._labels = torch.tensor(images.labels, device=device)
        self._domains = torch.tensor(images.domains, device=device)
        self._resident = None
        if len(images) * images.pixels.image_bytes <= resident_budget(device):
            self._resident = torch.from_numpy(images.pixels.read(images.rows)).to(device)

    def batches(self, batches: Sequence[np.ndarray]) -> Iterator[Loaded]:
        """The images at each array of positions in turn."""
        if not batches:
            return
        # One transfer for all batches: each copy from the host makes it wait for the device.
        on_device = torch.from_numpy(np.concatenate(batches)).to(self.device)
        streamed = self._stream(batches)
        sizes = [len(batch) for batch in batches]
        columns = self._labels[on_device], on_device, self._domains[on_device]
        for labels, positions, domains in zip(*(own.split(sizes) for own in columns), strict=True):
            pixels = next(streamed) if self._resident is None else self._resident[positions]
            yield Loaded(pixels, labels, positions, domains)

    def _stream(self, batches: Sequence[np.ndarray]) -> Iterator[Tensor]:
        def read(positions: np.ndarray) -> Tensor:
            pixels = torch.from_numpy(self.images.pixels.read(self.images.rows[positions]))
            return pixels.pin_memory() if self.device.type == "cuda" else pixels

        with ThreadPoolExecutor(READ_AHEAD) as pool:
            ahead: deque[Future[Tensor]] = deque(pool.submit(read, b) for b in batches[:READ_AHEAD])
            for following in range(READ_AHEAD, len(batches) + READ_AHEAD):
                pixels = ahead.popleft().result()
                if following < len(batches):
                    ahead.append(pool.submit(read, batches[following]))
                yield pixels.to(self.device, non_blocking=True)


def resident_budget(device: torch.device) -> int:
    """The largest set, in bytes, to hold on `device`."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory // 8
    # A CPU trains far more slowly than it reads, and trials share the system's file cache.
    return 192 << 20
