"""Running a network over whole sets, shared among the workers."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from raysweep.data.augment import centre_crop
from raysweep.data.feed import Feed
from raysweep.data.splits import ImageSet
from raysweep.errors import Diverged
from raysweep.models.network import Network
from raysweep.tasks.base import Batch
from raysweep.world import World


class Inference:
    """Passes over unaugmented images in evaluation mode, which leave the network as it was."""

    def __init__(self, network: Network, size: int, world: World, bf16: bool) -> None:
        self.network, self.size, self.world, self.bf16 = network, size, world, bf16
        self._feeds: dict[ImageSet, Feed] = {}

    def feed(self, images: ImageSet) -> Feed:
        if images not in self._feeds:
            self._feeds[images] = Feed(images, self.world.device)
        return self._feeds[images]

    def each(self, images: ImageSet, function: Callable[[Batch], Tensor]) -> Iterator[Tensor]:
        """`function` of each batch in this worker's share of `images`."""
        self.network.eval()
        # A CPU is fastest while a batch stays in its cache; a GPU needs far more to be busy.
        pixels_per_batch = 1 << 22 if self.world.device.type == "cuda" else 1 << 16
        count = max(8, pixels_per_batch // self.size**2)
        start, stop = self.world.share(len(images))
        batches = [np.arange(at, min(at + count, stop)) for at in range(start, stop, count)]
        for pixels, labels, positions in self.feed(images).batches(batches):
            batch = Batch(centre_crop(pixels, self.size), labels, positions)
            with torch.no_grad(), torch.autocast(self.world.device.type, torch.bfloat16, self.bf16):
                result = function(batch)
            yield result

    def gather(self, images: ImageSet, function: Callable[[Batch], Tensor]) -> Tensor:
        """`function` of all of `images`, concatenated on the CPU of every worker."""
        parts = list(self.each(images, function))
        outputs = self.world.join(torch.cat(parts).cpu() if parts else torch.empty(0))
        if not outputs.isfinite().all():
            raise Diverged("the network's outputs are not finite")
        return outputs

    def logits(self, images: ImageSet) -> Tensor:
        return self.gather(images, lambda batch: self.network(batch.images))
