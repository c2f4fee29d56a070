"""A stage trained with stock parts: a DataLoader, and torchvision's per-image augmentation.

The plain loop is float32 with an ordinary optimiser. The expert's adds bf16, channels-last, a fused
optimiser, a tuned allocator and, if asked, torch.compile. Both get our batched task code and our
evaluation for free, and images that are already decoded.
"""

import torch
from torch.utils.data import Dataset
from torchvision import transforms as T

from benchmarks.common import DEVICE, ON_GPU
from benchmarks.plain_lorot import Pictures, loader
from raysweep.data.colour import mixup
from raysweep.data.draws import Draws, Shard
from raysweep.evaluation.scores import OodSettings
from raysweep.tasks.base import Batch
from raysweep.training import order
from raysweep.training.hardware import tune_for
from raysweep.training.loop import plan_epoch
from raysweep.training.losses import Losses
from raysweep.training.validation import after_epoch
from raysweep.world import World


class Views(Dataset):
    def __init__(self, images, schedule, size):
        crop = T.RandomResizedCrop(size, (schedule.crop_area, 1))
        steps = [T.RandomCrop(size, 4) if schedule.augment == "pad_crop" else crop]
        steps += [T.RandomHorizontalFlip()]
        if schedule.policy != "none":
            steps.append(T.RandAugment())
        if any(schedule.jitter):
            steps.append(T.RandomApply([T.ColorJitter(*schedule.jitter)], schedule.jitter_chance))
        if schedule.grey_chance:
            steps.append(T.RandomGrayscale(schedule.grey_chance))
        self.pictures = Pictures(images, T.Compose([*steps, T.PILToTensor()]))
        self.domains = images.domains

    def __len__(self):
        return len(self.pictures)

    def __getitem__(self, row):
        return *self.pictures[row], row, self.domains[row]


class StockLoop:
    def __init__(self, stage, expert=False, compiled=False):
        self.stage, self.inference, self.epoch = stage, stage.untrained(World()), 0
        self.network, schedule = self.inference.network, stage.schedule
        self.layout = torch.channels_last if expert else torch.contiguous_format
        if expert:
            tune_for(DEVICE)
        else:
            self.inference.bf16 = False
            self.network.to(memory_format=self.layout)
            first = next(m for m in self.network.modules() if isinstance(m, torch.nn.Conv2d))
            first.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
        if compiled:
            self.network.backbone.compile(mode="reduce-overhead" if ON_GPU else None, dynamic=False)
        self.losses = Losses(stage, stage.tasks, self.network, World())
        options = {"lr": schedule.lr, "weight_decay": schedule.weight_decay}
        options |= {"fused": True} if expert else {}
        if schedule.optimizer == "adam":
            options["betas"], kind = (schedule.momentum, 0.999), torch.optim.Adam
        else:
            options["momentum"], kind = schedule.momentum, torch.optim.SGD
        self.optimizer = kind(self.network.parameters(), **options)
        self.order = []  # refilled for each epoch, so that the loader's processes can stay
        views = Views(stage.data.train, schedule, stage.data.size)
        self.batches = loader(views, 1, DEVICE, batch_sampler=self.order)
        self.generator = torch.Generator(DEVICE).manual_seed(stage.seed)

    def train_epoch(self):
        schedule = self.stage.schedule
        visits, _ = plan_epoch(self.stage, self.inference, self.epoch)
        batches = order.batches(visits.numpy(), schedule.batch_size, World())
        self.order[:] = [positions.repeat(schedule.views).tolist() for positions, _ in batches]
        self.optimizer.param_groups[0]["lr"] = schedule.lr_at(self.epoch + 0.5)
        self.network.train()
        for batch in self.batches:
            self.step(*(part.to(DEVICE, non_blocking=True) for part in batch))
        self.epoch += 1

    def step(self, pixels, labels, positions, domains):
        images = pixels.contiguous(memory_format=self.layout) / 255
        draws = Draws(self.generator, Shard.whole(len(images)))
        if alpha := self.stage.schedule.mixup:
            images, labels = mixup(images, labels, len(self.stage.data.classes), alpha, draws)
        streams = dict.fromkeys(["attack", *(task.name for task in self.stage.tasks)], draws)
        with torch.autocast(DEVICE.type, torch.bfloat16, self.inference.bf16):
            loss = self.losses(Batch(images, labels, positions, domains), streams)["loss"]
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        if objective := self.stage.objective:
            with torch.no_grad():
                objective.after_update(self.network.heads[objective.head_name], self.network)

    def validate(self):
        return after_epoch(self.stage, self.inference, OodSettings())
