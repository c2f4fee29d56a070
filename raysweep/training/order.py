"""The order in which an epoch visits its images."""

import numpy as np

from raysweep.data.draws import Shard
from raysweep.world import World


def shuffled(domains: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Positions [rows, domains]: one pass over the largest domain, while the others cycle."""
    members = [np.flatnonzero(domains == domain) for domain in np.unique(domains)]
    rows = max(map(len, members))
    cycles = ([rng.permutation(own) for _ in range(0, rows, len(own))] for own in members)
    return np.stack([np.concatenate(passes)[:rows] for passes in cycles], axis=1)


def batches(order: np.ndarray, batch_size: int, world: World) -> list[tuple[np.ndarray, Shard]]:
    """This worker's part of each batch. A batch takes `batch_size` images from every domain."""
    rows, domains = order.shape
    starts = list(range(0, rows, batch_size))
    # BatchNorm needs two images on each worker, so a smaller remainder joins the batch before.
    if len(starts) > 1 and rows - starts[-1] < 2 * world.size:
        starts.pop()
    parts = []
    for batch in np.split(order, starts[1:]):
        start, stop = world.share(len(batch))
        parts.append(
            (batch[start:stop].ravel(), Shard(start * domains, stop * domains, batch.size))
        )
    return parts
