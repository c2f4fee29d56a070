"""The training loop. It names no task, and its caller decides what happens between epochs."""

import math
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np

from raysweep.errors import Diverged
from raysweep.evaluation.inference import Inference
from raysweep.hashing import derive_seed
from raysweep.training import order
from raysweep.training.graph import GraphedStep
from raysweep.training.hardware import tune_for
from raysweep.training.stage import Stage
from raysweep.training.step import Step

SECONDS_BETWEEN_TICKS = 2.0

Curves = dict[str, list[float]]


@dataclass(frozen=True)
class Progress:
    epochs_done: float
    epochs: int
    metrics: dict[str, float] | None = None  # at the end of an epoch


def train(
    stage: Stage, inference: Inference, validate: Callable[[], dict[str, float]]
) -> Generator[Progress, None, Curves]:
    """Train `inference.network` in place. Closing the generator stops it."""
    network, world, schedule = inference.network, inference.world, stage.schedule
    tune_for(world.device)
    step = Step(stage, network, world)
    run = GraphedStep(step) if schedule.cuda_graph and world.device.type == "cuda" else step
    feed = inference.feed(stage.data.train)
    curves: Curves = {}

    for epoch in range(schedule.epochs):
        rng = np.random.default_rng(derive_seed(stage.seed, "order", epoch))
        visits = order.shuffled(stage.data.train.domains, rng)
        positions, shards = zip(*order.batches(visits, schedule.batch_size, world), strict=True)
        step.begin_epoch(epoch)
        ticked = time.monotonic()
        for done, (loaded, shard) in enumerate(zip(feed.batches(positions), shards, strict=True)):
            if time.monotonic() - ticked > SECONDS_BETWEEN_TICKS:
                yield Progress(epoch + done / len(shards), schedule.epochs)
                ticked = time.monotonic()
            run(loaded, shard)

        metrics = {f"train/{name}": mean for name, mean in step.epoch_means().items()}
        if not math.isfinite(metrics["train/loss"]):
            raise Diverged(
                f"the loss is not finite in epoch {epoch + 1}; try a lower learning rate"
            )
        for statistics in network.buffers():  # all workers evaluate the network that is saved
            world.from_chief(statistics)
        metrics |= {"train/lr": schedule.lr_at(epoch), **validate()}
        for name, value in metrics.items():
            curves.setdefault(name, []).append(value)
        yield Progress(epoch + 1, schedule.epochs, metrics)
    return curves
