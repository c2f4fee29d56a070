"""Timing an epoch of ours or of a plain recipe: its training alone, and with its validation."""

from dataclasses import replace

from benchmarks.common import DEVICE, now, print_row
from raysweep.evaluation.inference import Inference
from raysweep.evaluation.scores import OodSettings
from raysweep.training.hardware import uses_bf16
from raysweep.training.loop import train
from raysweep.training.validation import after_epoch
from raysweep.world import World

EPOCHS = 2  # the first warms up
HEADER = "Work", "Code", "Steps, images/s", "Epochs with validation, images/s"


def time_ours(stage, cuda_graph=False):
    schedule = stage.schedule.changed({"epochs": EPOCHS, "cuda_graph": cuda_graph})
    stage = replace(stage, schedule=schedule)
    network = stage.build_network(DEVICE)
    inference = Inference(network, stage.data.size, World(), uses_bf16("auto", DEVICE))
    steps_ended, epochs_ended = [], []

    def timed_validation():
        steps_ended.append(now())
        return after_epoch(stage, inference, OodSettings())

    for progress in train(stage, inference, timed_validation):
        if progress.metrics:
            epochs_ended.append(now())
    return steps_ended[-1] - epochs_ended[-2], epochs_ended[-1] - epochs_ended[-2]


def time_plain(kind, *arguments):
    recipe = kind(*arguments)
    for _ in range(EPOCHS):
        started = now()
        recipe.train_epoch()
        trained = now()
        recipe.validate()
    return trained - started, now() - started


def print_race(work, images, seconds):
    for name, own in seconds.items():
        pairs = zip(own, seconds["plain"], strict=True)
        print_row(
            work, name, *(f"{images / mine:,.0f} ({theirs / mine:.2f}×)" for mine, theirs in pairs)
        )
