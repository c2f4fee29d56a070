"""One optimisation step. It has fixed shapes and never waits for the device."""

import math

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from raysweep.data.draws import Draws, Shard
from raysweep.data.feed import Loaded
from raysweep.errors import Diverged
from raysweep.hashing import derive_seed
from raysweep.models.network import Network
from raysweep.tasks.base import Batch
from raysweep.training.hardware import uses_bf16
from raysweep.training.losses import Losses
from raysweep.training.stage import Stage
from raysweep.world import World


class Step:
    def __init__(self, stage: Stage, network: Network, world: World) -> None:
        self.stage, self.network, self.world = stage, network, world
        self.bf16 = uses_bf16(stage.schedule.precision, world.device)
        self._rate = stage.schedule.lr
        self.lr = torch.tensor(stage.schedule.lr, device=world.device)
        groups = [{"params": list(network.backbone.parameters())}]
        for task in stage.tasks:
            groups += task.parameter_groups(network.heads[task.head_name])
        self.optimizer = stage.schedule.build_optimizer((g for g in groups if g["params"]), self.lr)
        streams = ("augment", *(task.name for task in stage.tasks))
        self.generators = {name: torch.Generator(world.device) for name in streams}
        self._losses: nn.Module = Losses(stage, stage.tasks, network, world)
        if world.size > 1:
            # Some library backbones have layers that not every task reaches.
            self._losses = DistributedDataParallel(
                self._losses, gradient_as_bucket_view=True, find_unused_parameters=True
            )
        self._names: list[str] = []
        self._totals = torch.empty(0)  # each figure's sum over images, then the image count

    def begin_epoch(self, epoch: int) -> None:
        """Every random stream restarts from the seed and the epoch's number."""
        for name, generator in self.generators.items():
            generator.manual_seed(derive_seed(self.stage.seed, name, epoch))
        torch.manual_seed(derive_seed(self.stage.seed, "dropout", epoch, self.world.rank))
        self._totals.zero_()
        self.network.train()
        if self.stage.schedule.freeze_bn:  # the statistics only: scale and bias still learn
            for module in self.network.backbone.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm):
                    module.eval()

    def set_rate(self, epochs_done: float) -> None:
        if (rate := self.stage.schedule.lr_at(epochs_done)) != self._rate:
            self._rate = rate
            self.lr.fill_(rate)

    def __call__(self, loaded: Loaded, shard: Shard) -> None:
        draws = {name: Draws(generator, shard) for name, generator in self.generators.items()}
        images = self.stage.schedule.augmented(
            loaded.pixels, self.stage.data.size, draws["augment"]
        )
        with torch.autocast(self.world.device.type, torch.bfloat16, self.bf16, cache_enabled=False):
            figures = self._losses(Batch(images, loaded.labels, loaded.positions), draws)
        # Gradients are averaged over workers, whose parts of the batch may differ in size.
        count = shard.stop - shard.start
        (figures["loss"] * (count * self.world.size / shard.total)).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

        values = [value.detach().float() for value in figures.values()]
        if not self._names:
            self._names = list(figures)
            self._totals = images.new_zeros(len(values) + 1)
        self._totals.add_(torch.stack([*values, torch.ones_like(values[0])]), alpha=count)

    def end_epoch(self) -> dict[str, float]:
        """The epoch's mean figures. This is the one time that the host waits for the device."""
        *sums, count = self.world.sum(self._totals.clone()).tolist()
        if not math.isfinite(sums[0]):
            raise Diverged("the loss is not finite")
        for statistics in self.network.buffers():  # all workers evaluate the network that is saved
            self.world.from_chief(statistics)
        means = {
            f"train/{name}": total / count for name, total in zip(self._names, sums, strict=True)
        }
        return means | {"train/lr": self._rate}
