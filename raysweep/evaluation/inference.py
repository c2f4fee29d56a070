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
from raysweep.tasks.base import Batch, T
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

    def each(self, images: ImageSet, function: Callable[[Batch], T], every: int = 1) -> Iterator[T]:
        """`function` of each batch in this worker's share of every `every`-th image."""
        self.network.eval()
        # A CPU is fastest while a batch stays in its cache; a GPU needs far more to be busy.
        pixels_per_batch = 1 << 22 if self.world.device.type == "cuda" else 1 << 16
        count = max(8, pixels_per_batch // self.size**2)
        chosen = np.arange(0, len(images), every)
        own = chosen[slice(*self.world.share(len(chosen)))]
        batches = [own[start : start + count] for start in range(0, len(own), count)]
        for pixels, labels, positions, domains in self.feed(images).batches(batches):
            batch = Batch(centre_crop(pixels, self.size), labels, positions, domains, images)
            with torch.no_grad(), torch.autocast(self.world.device.type, torch.bfloat16, self.bf16):
                result = function(batch)
            yield result

    def gather(self, images: ImageSet, function: Callable[[Batch], Tensor]) -> Tensor:
        """`function` of all of `images`, concatenated on the CPU of every worker."""
        return finite(self.world.join(list(self.each(images, function))).cpu())

    def levels(self, images: Tensor) -> list[Tensor]:
        return self.network.backbone.levels(images)

    def vectors(self, batch: Batch) -> Tensor:
        return self.network.backbone.embed(self.network.backbone(batch.images))

    def logits(self, images: ImageSet) -> Tensor:
        return self.gather(images, lambda batch: self.network(batch.images))


def finite(outputs: Tensor) -> Tensor:
    if not outputs.isfinite().all():
        raise Diverged("the network's outputs are not finite")
    return outputs
