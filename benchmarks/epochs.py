"""An epoch with its validation: ours, the plain recipe's and the expert's."""

from dataclasses import replace
from functools import partial

from benchmarks.common import DEVICE, ON_GPU, in_new_process, now
from benchmarks.plain_lorot import PlainLoRot
from benchmarks.stock import StockLoop
from benchmarks.work import WORK, stage_of
from raysweep.evaluation.scores import OodSettings
from raysweep.training.loop import train
from raysweep.training.validation import after_epoch
from raysweep.world import World

# Batches in an epoch on a CPU, and the other sets in the recipe's proportions.
CIFAR = 12, {"val": 5000 / 45000, "ood_val": 5640 / 45000}
SIZES = {"LoRot-I": CIFAR, "LoRot-E": CIFAR, "PACS finetune": (4, {"val": 0.11, "test": 0.37})}
COMPILED = ("LoRot-I", "PACS finetune")  # compiling takes a minute each


def our_epochs(stage, **changes):
    """The reports of a training that validates after each epoch."""
    stage = replace(stage, schedule=stage.schedule.changed(changes))
    inference = stage.untrained(World())
    return train(stage, inference, partial(after_epoch, stage, inference, OodSettings()))


def time_ours(stage):
    """The second epoch. The first warms up."""
    first, second = (now() for report in our_epochs(stage, epochs=2) if report.metrics)
    return second - first


def time_loop(kind, *arguments):
    loop = kind(*arguments)
    for _ in range(2):
        started = now()
        loop.train_epoch()
        loop.validate()
    return now() - started


def plain_loop(stage):
    """The class and arguments of the plain recipe. LoRot has one that shares none of our code."""
    if stage.model.backbone == "preact_resnet18" and stage.label == "erm+lorot":
        return PlainLoRot, stage.data, DEVICE, stage.tasks[1].variant, stage.tasks[1].weight
    return StockLoop, stage


def run(folder):
    yield "Work", "raysweep, images/s", "Plain", "Expert", "Expert, compiled"
    for work in WORK:
        batches, shares = SIZES.get(work, (2, {}))
        stage = stage_of(work, folder, batches * (10 if ON_GPU else 1), **shares)
        images, ours = len(stage.data.train), in_new_process(time_ours, stage)
        rivals = [plain_loop(stage), (StockLoop, stage, True)]
        rivals += [(StockLoop, stage, True, True)] * (work in COMPILED)
        seconds = [in_new_process(time_loop, *rival) for rival in rivals]
        cells = [f"{images / theirs:,.1f} ({theirs / ours:.2f}×)" for theirs in seconds]
        yield work, f"{images / ours:,.1f}", *cells, *[""] * (3 - len(cells))
