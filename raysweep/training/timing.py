"""Rehearsing a stage for a few steps, to learn what it costs on this machine."""

import time
from collections.abc import Callable, Generator

import numpy as np
import torch

from raysweep.data.augment import centre_crop
from raysweep.data.draws import Shard
from raysweep.data.feed import Loaded
from raysweep.evaluation.inference import Inference
from raysweep.training.graph import graphed_if_asked
from raysweep.training.loop import Progress
from raysweep.training.stage import Stage
from raysweep.training.step import Step
from raysweep.world import World

PATIENCE = 0.01  # the share of some work's time that estimating it may take


def synchronised_clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def rehearsal(stage: Stage, world: World) -> Generator[Progress, None, None]:
    """Steps without end on a throwaway network, in the memory that the real training needs."""
    inference = stage.untrained(world)
    for images in stage.data.sets().values():
        next(inference.each(images, inference.vectors))
    step = Step(stage, inference.network, world)
    step.enter_training_mode()
    run, batch = graphed_if_asked(step), _sample(stage, stage.schedule.batch_size, world)
    while True:
        run(*batch)
        yield Progress(0, 1)


def seconds_per_epoch(stage: Stage, world: World) -> float:
    """The time on one device for an epoch and its validation."""
    data, schedule, inference = stage.data, stage.schedule, stage.untrained(world)
    run = graphed_if_asked(Step(stage, inference.network, world))
    validated = sum(len(images) for images in (data.val, *data.ood_val.values()) if images)

    def estimate(rows: int, patience: float) -> float:
        loaded, shard = _sample(stage, rows, world)
        training = _fastest(lambda: run(loaded, shard), patience, world)
        forward = _fastest(lambda: _forward(inference, loaded), patience, world)
        return training * data.train.largest_domain / rows + forward * validated / shard.total

    # Small batches overstate the cost, but one whole batch of large images can take a minute.
    rough = estimate(rows := min(4, schedule.batch_size), patience=0)
    patience = min(1, PATIENCE * rough * schedule.epochs)
    affordable = min(schedule.batch_size, int(patience * data.train.largest_domain / rough))
    return estimate(affordable, patience / 2) if affordable > rows else rough


def _sample(stage: Stage, rows: int, world: World) -> tuple[Loaded, Shard]:
    train = stage.data.train
    positions = np.arange(count := rows * len(train.domain_names)) % len(train)
    sample = train.take(positions)
    arrays = train.pixels.read(sample.rows), sample.labels, positions, sample.domains
    return Loaded(*(torch.from_numpy(a).to(world.device) for a in arrays)), Shard.whole(count)


@torch.no_grad()
def _forward(inference: Inference, loaded: Loaded) -> None:
    with torch.autocast(inference.world.device.type, torch.bfloat16, inference.bf16):
        inference.network.backbone(centre_crop(loaded.pixels, inference.size))


def _fastest(action: Callable[[], None], patience: float, world: World) -> float:
    """Of at least two runs, since the first also chooses kernels."""
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) < 10 and sum(seconds) < patience):
        started = time.perf_counter()
        action()
        seconds.append(synchronised_clock(world.device) - started)
    return min(seconds)
