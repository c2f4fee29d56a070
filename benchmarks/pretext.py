"""A PACS finetune and each pretraining task on AlexNet at 224 pixels, beside the plain recipe."""

import importlib.util

from benchmarks.common import DEVICE, ON_GPU, noise_images, print_header, race
from benchmarks.epochs import HEADER, print_race, time_ours, time_plain
from benchmarks.plain_pretext import PlainStage
from raysweep import recipes
from raysweep.data.splits import Splits
from raysweep.training.stage import Stage

SCALE = 10 if ON_GPU else 1


def finetune(folder):
    """One PACS fold's proportions. The target is scored after every epoch, for the oracle."""
    train = noise_images(folder / "train", 384 * SCALE, 224, classes=7, domains=3)
    val, test = (noise_images(folder / f"{n}", n * SCALE, 224, classes=7) for n in (42, 142))
    config = recipes.pacs()
    data = Splits(tuple("abcdefg"), 224, train, val, test)
    return Stage(config.model, config.train_tasks(), config.train, data, seed=0, workers=1)


def pretraining(folder, name):
    config = recipes.pretext().set({"pretrain.tasks": name})
    ((task,),) = config.pretrain_tasks()
    schedule = config.pretrain.schedule(task.pretraining({}), config.train)
    count = schedule.batch_size * SCALE  # ImageNet has a validation image for every 25
    train, val = (noise_images(folder / f"{name}{n}", n, 256) for n in (count, count // 25))
    model = config.model.architecture(task.prefers_edges)
    return Stage(model, (task,), schedule, Splits((), 224, train, val), seed=0, workers=1)


def run(folder, rounds):
    print_header(*HEADER)
    names = ["rotation", "gabor"] + ["deepcluster"] * bool(importlib.util.find_spec("faiss"))
    stages = {"PACS finetune": finetune(folder)} | {
        name: pretraining(folder, name) for name in names
    }
    for work, stage in stages.items():
        contenders = {
            "plain": (time_plain, PlainStage, stage, DEVICE),
            "raysweep": (time_ours, stage),
        }
        print_race(work, len(stage.data.train), race(contenders, rounds))
