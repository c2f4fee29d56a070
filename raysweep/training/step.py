"""One optimisation step. It has fixed shapes and never waits for the device."""

import math
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from raysweep.data.colour import mixup
from raysweep.data.draws import Draws, Shard
from raysweep.data.feed import Loaded
from raysweep.errors import Diverged
from raysweep.hashing import derive_seed
from raysweep.models.network import Network
from raysweep.tasks.base import Batch
from raysweep.training.hardware import mend_cpu_bf16, tune_for, uses_bf16
from raysweep.training.losses import Losses
from raysweep.training.stage import Stage
from raysweep.world import World


class Step:
    def __init__(self, stage: Stage, network: Network, world: World) -> None:
        self.stage, self.network, self.world = stage, network, world
        tune_for(world.device)
        self.bf16 = uses_bf16(stage.schedule.precision, world.device)
        if self.bf16 and world.device.type == "cpu":
            mend_cpu_bf16(network)
        self._rate = stage.schedule.lr
        self.lr = torch.tensor(stage.schedule.lr, device=world.device)
        for parameter in stage.frozen_parameters(network.backbone):
            parameter.requires_grad_(False)
        groups = [{"params": list(network.backbone.parameters())}]
        for task in stage.tasks:
            groups += task.parameter_groups(network.heads[task.head_name])
        self.optimizer = stage.schedule.build_optimizer((g for g in groups if g["params"]), self.lr)
        streams = (
            "augment",
            *["attack"] * bool(stage.schedule.attack_steps),
            *(task.name for task in stage.tasks),
        )
        self.generators = {name: torch.Generator(world.device) for name in streams}
        self._losses: nn.Module = Losses(stage, stage.tasks, network, world)
        if world.size > 1:
            # Some library backbones have layers that not every task reaches.
            self._losses = DistributedDataParallel(
                self._losses, gradient_as_bucket_view=True, find_unused_parameters=True
            )
        self._names: list[str] = []
        self._totals = torch.empty(0)  # each figure's sum over images, then the image count

    def enter_training_mode(self) -> None:
        self.network.train()
        if "all" in self.stage.schedule.frozen:
            self.network.backbone.eval()
        elif self.stage.schedule.freeze_bn:  # the statistics only: scale and bias still learn
            for module in self.network.backbone.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm):
                    module.eval()

    def prepare(self, epoch: int, batch: int, batches: int) -> None:
        """Set the rate and the random streams from the position alone, so resuming is exact."""
        if (rate := self.stage.schedule.lr_at(epoch + (batch + 0.5) / batches)) != self._rate:
            self._rate = rate
            self.lr.fill_(rate)
        for name, generator in self.generators.items():
            generator.manual_seed(derive_seed(self.stage.seed, name, epoch, batch))
        seed = derive_seed(self.stage.seed, "dropout", epoch, batch, self.world.rank)
        on_gpu = self.world.device.type == "cuda"
        (torch.cuda.manual_seed if on_gpu else torch.default_generator.manual_seed)(seed)

    def __call__(self, loaded: Loaded, shard: Shard) -> None:
        schedule, data = self.stage.schedule, self.stage.data
        if schedule.views > 1:
            loaded = Loaded(*(tensor.repeat_interleave(schedule.views, dim=0) for tensor in loaded))
            shard = Shard(*(schedule.views * bound for bound in shard))
        draws = {name: Draws(generator, shard) for name, generator in self.generators.items()}
        images, labels = (
            schedule.augmented(loaded.pixels, data.size, draws["augment"]),
            loaded.labels,
        )
        if schedule.mixup:
            images, labels = mixup(
                images, labels, len(data.classes), schedule.mixup, draws["augment"]
            )
        batch = Batch(images, labels, loaded.positions, loaded.domains, data.train)
        with torch.autocast(self.world.device.type, torch.bfloat16, self.bf16, cache_enabled=False):
            figures = self._losses(batch, draws)
        # Gradients are averaged over workers, whose parts of the batch may differ in size.
        count = shard.stop - shard.start
        (figures["loss"] * (count * self.world.size / shard.total)).backward()
        if schedule.clip_norm:
            nn.utils.clip_grad_norm_(self.network.parameters(), schedule.clip_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        if objective := self.stage.objective:
            with torch.no_grad():
                objective.after_update(self.network.heads[objective.head_name], self.network)

        values = [value.detach().float() for value in figures.values()]
        if not self._names:
            self._names = list(figures)
            self._totals = images.new_zeros(len(values) + 1)
        self._totals.add_(torch.stack([*values, torch.ones_like(values[0])]), alpha=count)

    def end_epoch(self) -> dict[str, float]:
        """The epoch's mean figures. This is the one time that the host waits for the device."""
        *sums, count = self.world.sum(self._totals.clone()).tolist()
        self._totals.zero_()
        if not math.isfinite(sums[0]):
            raise Diverged("the loss is not finite")
        for statistics in self.network.buffers():  # all workers evaluate the network that is saved
            self.world.from_chief(statistics)
        means = {
            f"train/{name}": total / count for name, total in zip(self._names, sums, strict=True)
        }
        return means | {"train/lr": self._rate}

    def state(self) -> dict[str, Any]:
        """Every worker must ask together, and the chief's answer is the one to keep."""
        return {
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "names": self._names,
            "totals": self.world.sum(self._totals.clone()) if self._names else self._totals,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        # The saved groups hold options that suit only the device that saved them.
        own_groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict(state["optimizer"] | {"param_groups": own_groups})
        for group in self.optimizer.param_groups:
            group["lr"] = self.lr
        self._names = state["names"]
        self._totals = state["totals"].to(self.world.device) * self.world.is_chief
