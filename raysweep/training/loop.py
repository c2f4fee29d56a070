"""The training loop. It names no task, and its caller decides what happens between epochs."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from raysweep.errors import Diverged
from raysweep.evaluation.inference import Inference
from raysweep.hashing import derive_seed
from raysweep.store import Store
from raysweep.tasks.base import Epoch
from raysweep.training import order
from raysweep.training.checkpoint import Checkpoints, Curves
from raysweep.training.graph import graphed_if_asked
from raysweep.training.stage import Stage
from raysweep.training.step import Step

SECONDS_BETWEEN_TICKS = 2.0  # at which those who follow a training pass its progress on


@dataclass(frozen=True)
class Progress:
    epochs_done: float
    epochs: int
    metrics: dict[str, float] | None = None  # at the end of an epoch


def train(
    stage: Stage,
    inference: Inference,
    validate: Callable[[], dict[str, float]],
    store: Store | None = None,
    watched: str = "",
) -> Generator[Progress, None, tuple[Curves, int, float]]:
    """Train `inference.network` in place. Returns the curves, the epoch kept and the seconds.

    It reports before each step and after each epoch, and closing the generator stops it. It goes
    on from a checkpoint in `store` if there is one.
    """
    network, world, schedule = inference.network, inference.world, stage.schedule
    step = Step(stage, network, world)
    run = graphed_if_asked(step)
    feed = inference.feed(stage.data.train)
    checkpoints = Checkpoints(stage, step, store)
    at = checkpoints.resume(watched)
    for epoch in range(at.epoch):  # the caller sees every epoch, whenever it was trained
        yield Progress(
            epoch + 1, schedule.epochs, {name: c[epoch] for name, c in at.curves.items()}
        )

    while at.epoch < schedule.epochs:
        try:
            if at.visits is None:
                at.visits, at.figures = plan_epoch(stage, inference, at.epoch)
            batches = order.batches(at.visits.numpy(), schedule.batch_size, world)
            step.enter_training_mode()
            for loaded in feed.batches([positions for positions, _ in batches[at.batch :]]):
                checkpoints.save_if_due(at)
                yield Progress(at.epoch + at.batch / len(batches), schedule.epochs)
                step.prepare(at.epoch, at.batch, len(batches))
                run(loaded, batches[at.batch][1])
                at.batch += 1
            metrics = at.figures | step.end_epoch() | validate()
        except Diverged as error:
            raise Diverged(f"{error} in epoch {at.epoch + 1}; try a lower learning rate") from None

        at.epoch, at.batch, at.visits = at.epoch + 1, 0, None
        for name, value in metrics.items():
            at.curves.setdefault(name, []).append(value)
        if schedule.keep == "best" and _best_epoch(at.curves) == at.epoch:
            at.best = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        yield Progress(at.epoch, schedule.epochs, metrics)

    if at.best:
        network.load_state_dict(at.best)
    return at.curves, _best_epoch(at.curves) if at.best else at.epoch, checkpoints.seconds(at)


def plan_epoch(stage: Stage, inference: Inference, epoch: int) -> tuple[Tensor, dict[str, float]]:
    """The positions to visit, [rows, domains], and what the tasks measured in choosing them."""
    rng = np.random.default_rng(derive_seed(stage.seed, "order", epoch))
    visits = order.shuffled(stage.data.train.domains, rng)
    coming = Epoch(epoch / stage.schedule.epochs, stage.data.train, inference, rng)
    metrics: dict[str, float] = {}
    for task in stage.tasks:
        head = inference.network.heads[task.head_name]
        if plan := task.plan_epoch(head, coming):
            visits = plan.positions[:, None]
            metrics |= {f"train/{task.name}/{name}": value for name, value in plan.figures.items()}
    return torch.from_numpy(visits), metrics


def _best_epoch(curves: Curves) -> int:
    """By validation accuracy, and the earliest of equals."""
    return int(np.argmax(curves["val/accuracy"])) + 1
