"""A picture of what the network sees under each task."""

from pathlib import Path

import matplotlib
import numpy as np
import torch
from torch import Tensor

from raysweep.config import Config
from raysweep.data.augment import centre_crop
from raysweep.data.dataset import Dataset
from raysweep.data.draws import Draws, Shard
from raysweep.data.sampling import canonical
from raysweep.errors import InputError
from raysweep.report.style import RC, picture_grid
from raysweep.tasks import LOSS_TERMS, Task
from raysweep.tasks.base import Batch

COLUMNS = 8


def draw_preview(dataset: Dataset, config: Config, file: Path) -> None:
    index, data = dataset.index, config.data
    rows = canonical(index, np.ones(len(index), bool))
    rows = rows[np.linspace(0, len(rows) - 1, min(COLUMNS, len(rows))).astype(int)]
    cache, unreadable = dataset.at_depth(data.bits).decode(rows, data.stored_side, data.fit)
    rows = rows[~np.isin(rows, unreadable)]
    if not len(rows):
        raise InputError(f"{dataset.name} has too few readable images to preview.")
    pixels, count = torch.from_numpy(cache.read(rows)), len(rows)
    draws = Draws(torch.Generator().manual_seed(config.run.seed), Shard.whole(count))
    augmented = config.train.augmented(pixels, data.size, draws)
    zeros = torch.zeros(count, dtype=torch.long)
    batch = Batch(augmented, labels=zeros, positions=torch.arange(count), domains=zeros)

    strips: dict[str, Tensor] = {
        "evaluation": centre_crop(pixels, data.size),
        "training": augmented,
    }
    for name, kind in LOSS_TERMS.items():
        task = config.tasks.get(name, kind())
        if isinstance(task, Task) and not task.needs_labels:
            strips |= task.illustrate(batch, draws)

    columns = index.domain, index.label
    titles = ["\n".join(filter(None, (c.names[c.codes[row]] for c in columns))) for row in rows]
    try:
        with matplotlib.rc_context(RC):
            picture_grid(strips, titles).savefig(file)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot save the preview as {file}: {error}") from None
