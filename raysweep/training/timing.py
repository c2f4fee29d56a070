"""How long a stage will take, from a few steps on this machine."""

import time
from collections.abc import Callable

import numpy as np
import torch

from raysweep.data.augment import centre_crop
from raysweep.data.draws import Shard
from raysweep.data.feed import Loaded
from raysweep.training.hardware import tune_for
from raysweep.training.stage import Stage
from raysweep.training.step import Step
from raysweep.world import World


def seconds_per_epoch(stage: Stage, world: World) -> float:
    """The time on one device for an epoch and its validation."""
    data, schedule = stage.data, stage.schedule
    tune_for(world.device)
    step = Step(stage, stage.build_network(world.device), world)
    domains = len(data.train.domain_names)

    def seconds_per_image(rows: int) -> tuple[float, float]:
        positions = np.arange(rows * domains) % len(data.train)
        arrays = data.train.pixels.read(data.train.rows[positions]), data.train.labels[positions]
        loaded = Loaded(*(torch.from_numpy(a).to(world.device) for a in (*arrays, positions)))
        count = len(positions)

        @torch.no_grad()
        @torch.autocast(world.device.type, torch.bfloat16, step.bf16)
        def forward() -> None:
            step.network.backbone(centre_crop(loaded.pixels, data.size))

        training = _time(lambda: step(loaded, Shard(0, count, count)), world)
        return training / count, _time(forward, world) / count

    # Small batches overstate the cost, but one whole batch of large images can take a minute.
    rows = min(4, schedule.batch_size)
    training, forward = seconds_per_image(rows)
    if (affordable := min(schedule.batch_size, int(1 / (training * domains)))) > rows:
        training, forward = seconds_per_image(affordable)

    validated = sum(len(images) for images in (data.val, *data.ood_val.values()) if images)
    visited = domains * int(np.bincount(data.train.domains).max())
    return visited * training + validated * forward


def _time(action: Callable[[], None], world: World) -> float:
    """The fastest of a few runs, since the first also chooses kernels."""
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < 10 and sum(seconds) < 0.5):
        started = time.perf_counter()
        action()
        if world.device.type == "cuda":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return min(seconds)
