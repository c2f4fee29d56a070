"""The training loop. It names no task, and its caller decides what happens between epochs."""

import time
from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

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
) -> Generator[Progress, None, tuple[Curves, int]]:
    """Train `inference.network` in place, and return the curves and the epoch that was kept.

    Closing the generator stops it.
    """
    network, world, schedule = inference.network, inference.world, stage.schedule
    tune_for(world.device)
    step = Step(stage, network, world)
    run = GraphedStep(step) if schedule.cuda_graph and world.device.type == "cuda" else step
    feed = inference.feed(stage.data.train)
    curves: Curves = {}
    best: dict[str, Tensor] = {}

    for epoch in range(schedule.epochs):
        try:
            visits, metrics = _plan_epoch(stage, inference, epoch)
            positions, shards = zip(*order.batches(visits, schedule.batch_size, world), strict=True)
            step.begin_epoch(epoch)
            ticked = time.monotonic()
            for done, loaded in enumerate(feed.batches(positions)):
                if time.monotonic() - ticked > SECONDS_BETWEEN_TICKS:
                    yield Progress(epoch + done / len(shards), schedule.epochs)
                    ticked = time.monotonic()
                step.set_rate(epoch + (done + 0.5) / len(shards))
                run(loaded, shards[done])
            metrics |= step.end_epoch() | validate()
        except Diverged as error:
            raise Diverged(f"{error} in epoch {epoch + 1}; try a lower learning rate") from None

        for name, value in metrics.items():
            curves.setdefault(name, []).append(value)
        if schedule.keep == "best" and _best_epoch(curves) == epoch + 1:
            best = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        yield Progress(epoch + 1, schedule.epochs, metrics)

    if not best:
        return curves, schedule.epochs
    network.load_state_dict(best)
    return curves, _best_epoch(curves)


def _plan_epoch(
    stage: Stage, inference: Inference, epoch: int
) -> tuple[np.ndarray, dict[str, float]]:
    """The positions to visit, [rows, domains], and what the tasks measured in choosing them."""
    rng = np.random.default_rng(derive_seed(stage.seed, "order", epoch))
    visits = order.shuffled(stage.data.train.domains, rng)
    metrics: dict[str, float] = {}
    for task in stage.tasks:
        head = inference.network.heads[task.head_name]
        if plan := task.plan_epoch(head, stage.data.train, inference, rng):
            visits = plan.positions[:, None]
            metrics |= {f"train/{task.name}/{name}": value for name, value in plan.figures.items()}
    return visits, metrics


def _best_epoch(curves: Curves) -> int:
    """By validation accuracy, and the earliest of equals."""
    return int(np.argmax(curves["val/accuracy"])) + 1
