"""The LoRot paper's other recipes, beside the same losses in a plain loop.

The plain loop is float32, with an ordinary optimiser and torchvision's per-image augmentation.
"""

import torch
from torch.utils.data import Dataset
from torchvision import transforms as T

from benchmarks.common import DEVICE, ON_GPU, noise_images, print_header, print_row, race
from benchmarks.epochs import time_ours, time_plain
from benchmarks.plain_lorot import Pictures, loader
from raysweep import recipes
from raysweep.data.colour import mixup
from raysweep.data.draws import Draws, Shard
from raysweep.data.splits import Splits
from raysweep.tasks.base import Batch
from raysweep.training.losses import Losses
from raysweep.training.stage import Stage
from raysweep.world import World

# Each with a batch that two cores get through in seconds. A GPU takes the recipe's own.
WORK = {
    "Rotations": (recipes.lorot_ood().set({"train.tasks": "rotation"}), 16),
    "SLA+SD": (recipes.lorot_ood().set({"train.tasks": "none", "train.objective": "sla"}), 16),
    "CIFAR ResNet-50": (recipes.cifar_accuracy(), 32),
    "SupCLR + LoRot": (recipes.supclr(), 16),
    "LDAM + LoRot": (
        recipes.imbalanced().set({"train.objective": "ldam", "train.oracle": False}),
        128,
    ),
    "PGD + LoRot": (recipes.adversarial(), 16),
    "ImageNet, RandAugment + Mixup + LoRot": (
        recipes.imagenet().set(
            {"train.policy": "randaugment", "train.mixup": 0.2, "train.keep": "last"}
        ),
        16,
    ),
}


class Views(Dataset):
    def __init__(self, images, schedule, size):
        crop = T.RandomResizedCrop(size, (schedule.crop_area, 1))
        steps = [
            T.RandomCrop(size, 4) if schedule.augment == "pad_crop" else crop,
            T.RandomHorizontalFlip(),
        ]
        steps += [T.RandAugment()] * (schedule.policy != "none")
        steps += [T.RandomApply([T.ColorJitter(*schedule.jitter)], schedule.jitter_chance)] * any(
            schedule.jitter
        )
        steps += [T.RandomGrayscale(schedule.grey_chance), T.ToTensor()]
        self.pictures, self.views = Pictures(images, T.Compose(steps)), schedule.views

    def __len__(self):
        return len(self.pictures)

    def __getitem__(self, row):
        images, labels = zip(*(self.pictures[row] for _ in range(self.views)), strict=True)
        return torch.stack(images), torch.tensor(labels)


class PlainLoop:
    def __init__(self, stage):
        network = stage.build_network(DEVICE).to(memory_format=torch.contiguous_format)
        network.backbone.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
        self.stage, self.losses = stage, Losses(stage, stage.tasks, network, World())
        self.optimizer = torch.optim.SGD(network.parameters(), 1e-3, momentum=0.9)
        views = Views(stage.data.train, stage.schedule, stage.data.size)
        self.batches = loader(views, stage.schedule.batch_size, DEVICE, shuffle=True)
        self.generator = torch.Generator(DEVICE)

    def train_epoch(self):
        for batch in self.batches:
            images, labels = (part.flatten(0, 1).to(DEVICE) for part in batch)
            draws = Draws(self.generator, Shard(0, len(images), len(images)))
            if alpha := self.stage.schedule.mixup:
                images, labels = mixup(images, labels, len(self.stage.data.classes), alpha, draws)
            streams = dict.fromkeys(["attack", *(task.name for task in self.stage.tasks)], draws)
            self.optimizer.zero_grad()
            loss = self.losses(Batch(images, labels, labels), streams)["loss"]
            loss.backward()
            self.optimizer.step()
            loss.item()

    def validate(self):
        pass


def first_stage(config, cpu_batch, folder):
    tasks, schedule = config.train_tasks(), config.train
    for tasks in config.pretrain_tasks():
        schedule = config.pretrain.schedule(tasks[0].pretraining({}), config.train)
    schedule = schedule.changed({"lr": 1e-3} | ({} if ON_GPU else {"batch_size": cpu_batch}))
    count = schedule.batch_size * (10 if ON_GPU else 2)
    images = noise_images(folder / "pixels", count, config.data.stored_side)
    data = Splits(tuple("0123456789"), config.data.size, images)
    return Stage(config.model.architecture(False), tasks, schedule, data, seed=0, workers=1)


def run(folder, rounds):
    print_header("Work", "Batch", "Plain, images/s", "raysweep, images/s")
    for work, (config, cpu_batch) in WORK.items():
        stage = first_stage(config, cpu_batch, folder)
        seconds = race(
            {"plain": (time_plain, PlainLoop, stage), "ours": (time_ours, stage)}, rounds
        )
        plain, ours = (len(stage.data.train) / seconds[name][0] for name in ("plain", "ours"))
        print_row(
            work, stage.schedule.batch_size, f"{plain:,.1f}", f"{ours:,.1f} ({ours / plain:.1f}×)"
        )
