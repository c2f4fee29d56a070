"""How a stage is optimised."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from raysweep.data import augment
from raysweep.data.draws import Draws
from raysweep.settings import Count, Fraction, Natural, NonNegative, Positive, Rule, Settings

BatchSize = Annotated[int, Rule(lambda size: size >= 2, "at least 2")]
Area = Annotated[float, Rule(lambda area: 0 < area <= 1, "above 0 and at most 1")]


class Schedule(Settings):
    epochs: Count = 100
    batch_size: BatchSize = 64
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: Positive = 0.01
    momentum: Fraction = 0.9  # Adam's first beta
    weight_decay: NonNegative = 0.0
    # Shares of the schedule, so that they move with `epochs`.
    warmup: Fraction = 0.0
    lr_drops: tuple[Fraction, ...] = ()
    lr_drop_factor: Positive = 0.1
    lr_decay: Literal["none", "cosine"] = "none"
    augment: Literal["pad_crop", "resized_crop", "none"] = "pad_crop"
    crop_area: Area = 0.08
    freeze_bn: bool = False
    keep: Literal["last", "best"] = "last"
    oracle: bool = False
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    cuda_graph: bool = False
    checkpoint_seconds: NonNegative = 120.0

    def idle(self) -> set[str]:
        unused = {"crop_area": self.augment != "resized_crop", "lr_drop_factor": not self.lr_drops}
        return {
            "cuda_graph",
            "checkpoint_seconds",
            *(name for name, is_unused in unused.items() if is_unused),
        }

    def lr_at(self, epochs_done: float) -> float:
        share = epochs_done / self.epochs
        drops = sum(epochs_done >= math.ceil(round(at * self.epochs, 6)) for at in self.lr_drops)
        rate = self.lr * self.lr_drop_factor**drops
        if share < self.warmup:
            return rate * share / self.warmup
        if self.lr_decay == "cosine":
            return rate * (1 + math.cos(math.pi * (share - self.warmup) / (1 - self.warmup))) / 2
        return rate

    def build_optimizer(
        self, groups: Iterable[dict[str, Any]], lr: Tensor
    ) -> torch.optim.Optimizer:
        """A fused optimiser. `lr` is a tensor because a CUDA graph would freeze a number."""
        shared: dict[str, Any] = {"lr": lr, "weight_decay": self.weight_decay, "fused": True}
        if self.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=self.momentum, **shared)
        kind = torch.optim.Adam if self.optimizer == "adam" else torch.optim.AdamW
        return kind(groups, betas=(self.momentum, 0.999), capturable=lr.is_cuda, **shared)

    def augmented(self, pixels: Tensor, size: int, draws: Draws) -> Tensor:
        if self.augment == "pad_crop":
            return augment.pad_crop(pixels, size, draws)
        if self.augment == "resized_crop":
            return augment.resized_crop(pixels, size, draws, self.crop_area)
        return augment.centre_crop(pixels, size)


class TrainSettings(Schedule):
    tasks: str = "none"
    objective: str = "erm"


class PretrainSettings(Settings):
    """Whatever is left open comes from each stage's task, which knows its paper's schedule."""

    tasks: str = "none"
    source: str = "imagenet"
    limit: Count | None = None
    epochs: Count | None = None
    lr: Positive | None = None
    batch_size: BatchSize | None = None
    crop_area: Area = 0.08
    seed: Natural | None = 0
    workers: Count | None = None

    def idle(self) -> set[str]:
        return set(self.values()) - {"tasks"} if self.tasks.lower() == "none" else set()

    def chosen(self) -> dict[str, Any]:
        names = ("epochs", "lr", "batch_size", "crop_area")
        return {name: value for name in names if (value := getattr(self, name))}

    def schedule(self, from_task: dict[str, Any], train: Schedule) -> Schedule:
        shared = {
            key: getattr(train, key) for key in ("precision", "cuda_graph", "checkpoint_seconds")
        }
        return Schedule(augment="resized_crop").changed(shared | from_task)
