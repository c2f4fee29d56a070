"""How a stage is optimised."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from raysweep.settings import Count, Fraction, Natural, NonNegative, Positive, Rule, Settings
from raysweep.training.augmentation import Area, Augmentation

BatchSize = Annotated[int, Rule(lambda size: size >= 2, "at least 2")]
WIDEST_PACK = 16
Width = Annotated[int, Rule(lambda n: 1 <= n <= WIDEST_PACK, f"from 1 to {WIDEST_PACK}, or auto")]
SAME = "same"  # as `pretrain.source`: the classifier's own training images


class Schedule(Augmentation):
    epochs: Count = 100
    batch_size: BatchSize = 64
    optimizer: Literal["sgd", "nesterov", "adam", "adamw"] = "sgd"
    lr: Positive = 0.01
    momentum: Fraction = 0.9  # Adam's first beta
    weight_decay: NonNegative = 0.0
    clip_norm: Positive | None = None
    # Times are shares of the schedule, so that they move with `epochs`. Rates are shares of `lr`.
    warmup: Fraction = 0.0
    warmup_from: Fraction = 0.0
    warmup_by: Literal["step", "epoch"] = "step"
    lr_drops: tuple[Fraction, ...] = ()
    lr_drop_factor: Positive = 0.1
    lr_decay: Literal["none", "cosine"] = "none"
    lr_floor: Fraction = 0.0
    attack_steps: Natural = 0
    attack_radius: Positive = 8.0  # in 255ths
    attack_step: Positive = 2.0
    frozen: tuple[str, ...] = ()
    freeze_bn: bool = False
    keep: Literal["last", "best"] = "last"
    oracle: bool = False
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    cuda_graph: bool = False
    pack: Width | None = 1
    checkpoint_seconds: NonNegative = 120.0

    def idle(self) -> set[str]:
        in_use = {
            ("cuda_graph", "pack", "checkpoint_seconds"): False,
            ("warmup_from", "warmup_by"): self.warmup,
            ("lr_drop_factor",): self.lr_drops,
            ("lr_floor",): self.lr_decay == "cosine",
            ("attack_radius", "attack_step"): self.attack_steps,
        }
        return super().idle() | {
            name for names, used in in_use.items() if not used for name in names
        }

    def execution(self) -> dict[str, Any]:
        """The settings that hold for every stage of a trial."""
        names = ("precision", "cuda_graph", "pack", "checkpoint_seconds")
        return {name: getattr(self, name) for name in names}

    def lr_at(self, epochs_done: float) -> float:
        share = epochs_done / self.epochs
        drops = sum(epochs_done >= math.ceil(round(at * self.epochs, 6)) for at in self.lr_drops)
        rate = self.lr * self.lr_drop_factor**drops
        if share < self.warmup:
            if self.warmup_by == "epoch":
                share = (int(epochs_done) + 1) / self.epochs
            return rate * (self.warmup_from + (1 - self.warmup_from) * min(1, share / self.warmup))
        if self.lr_decay == "cosine":
            fall = (1 + math.cos(math.pi * (share - self.warmup) / (1 - self.warmup))) / 2
            return rate * (self.lr_floor + (1 - self.lr_floor) * fall)
        return rate

    def build_optimizer(
        self, groups: Iterable[dict[str, Any]], lr: Tensor
    ) -> torch.optim.Optimizer:
        """A fused optimiser. `lr` is a tensor because a CUDA graph would freeze a number."""
        shared: dict[str, Any] = {"lr": lr, "weight_decay": self.weight_decay, "fused": True}
        if self.optimizer in ("sgd", "nesterov"):
            nesterov = self.optimizer == "nesterov" and self.momentum > 0
            return torch.optim.SGD(groups, momentum=self.momentum, nesterov=nesterov, **shared)
        kind = torch.optim.Adam if self.optimizer == "adam" else torch.optim.AdamW
        return kind(groups, betas=(self.momentum, 0.999), capturable=lr.is_cuda, **shared)


class TrainSettings(Schedule):
    tasks: str = "none"
    objective: str = "erm"
    largest_batch: Count | None = None


class PretrainSettings(Settings):
    """Whatever is left open comes from each stage's task, which knows its paper's schedule."""

    tasks: str = "none"
    source: str = "imagenet"
    limit: Count | None = None
    epochs: Count | None = None
    lr: Positive | None = None
    batch_size: BatchSize | None = None
    crop_area: Area | None = None
    size: Count | None = None
    recipe: str | None = None
    seed: Natural | None = 0
    workers: Count | None = None

    def idle(self) -> set[str]:
        return (
            set(self.values()) - {"tasks"}
            if self.tasks.lower() == "none" and not self.recipe
            else set()
        )

    def chosen(self) -> dict[str, Any]:
        names = ("epochs", "lr", "batch_size", "crop_area")
        return {name: value for name in names if (value := getattr(self, name))}

    def schedule(self, from_task: dict[str, Any], train: Schedule) -> Schedule:
        return Schedule(augment="resized_crop").changed(train.execution() | from_task)
