"""One optimisation step. It has fixed shapes and never waits for the device."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from raysweep.data.draws import Draws, Shard
from raysweep.data.feed import Loaded
from raysweep.hashing import derive_seed
from raysweep.models.network import CLASSIFIER, Network
from raysweep.tasks.base import Batch, Features, Task
from raysweep.training.hardware import uses_bf16
from raysweep.training.stage import Stage
from raysweep.world import World

View = tuple[Tensor, Tensor]


def draw_views(tasks: Sequence[Task], batch: Batch, draws: Mapping[str, Draws]) -> list[View]:
    """Each task's images and targets. Tasks that share the classifier's view alter it in turn."""
    views, shared = [], batch
    for task in tasks:
        images, targets = task.view(shared if task.shares_view else batch, draws[task.name])
        views.append((images, targets))
        if task.shares_view:
            shared = shared._replace(images=images)
    return [
        (shared.images if task.shares_view else images, targets)
        for task, (images, targets) in zip(tasks, views, strict=True)
    ]


class Losses(nn.Module):
    """The stage's total loss and its tasks' figures. Each distinct view takes one forward pass."""

    def __init__(self, stage: Stage, network: Network) -> None:
        super().__init__()
        self.tasks, self.network = stage.tasks, network

    def forward(self, views: Sequence[View]) -> dict[str, Tensor]:
        backbone = self.network.backbone
        features: dict[int, Features] = {}
        figures: dict[str, Tensor] = {}
        terms = []
        for task, (images, targets) in zip(self.tasks, views, strict=True):
            if id(images) not in features:
                maps = backbone(images)
                features[id(images)] = Features(maps, backbone.embed(maps))
            own = task.loss(self.network.heads[task.head_name], features[id(images)], targets)
            terms.append(task.weight * own["loss"].float())
            prefix = "class" if task.head_name == CLASSIFIER else task.name
            figures |= {f"{prefix}/{name}": value.detach() for name, value in own.items()}
        return {"loss": torch.stack(terms).sum(), **figures}


class Step:
    def __init__(self, stage: Stage, network: Network, world: World) -> None:
        self.stage, self.network, self.world = stage, network, world
        self.bf16 = uses_bf16(stage.schedule.precision, world.device)
        self.lr = torch.tensor(stage.schedule.lr, device=world.device)
        self.optimizer = stage.schedule.build_optimizer([{"params": network.parameters()}], self.lr)
        streams = ("augment", *(task.name for task in stage.tasks))
        self.generators = {name: torch.Generator(world.device) for name in streams}
        self.losses = Losses(stage, network)
        self._forward: Callable[[Sequence[View]], dict[str, Tensor]] = self.losses
        if world.size > 1:
            self._forward = DistributedDataParallel(self.losses, gradient_as_bucket_view=True)
        self._names: list[str] = []
        self._totals = torch.empty(0)  # each figure's sum over images, then the image count

    def begin_epoch(self, epoch: int) -> None:
        """Every random stream restarts from the seed and the epoch's number."""
        self.lr.fill_(self.stage.schedule.lr_at(epoch))
        for name, generator in self.generators.items():
            generator.manual_seed(derive_seed(self.stage.seed, name, epoch))
        torch.manual_seed(derive_seed(self.stage.seed, "dropout", epoch, self.world.rank))
        self._totals.zero_()
        self.network.train()
        if self.stage.schedule.freeze_bn:  # the statistics only: scale and bias still learn
            for module in self.network.backbone.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm):
                    module.eval()

    def __call__(self, loaded: Loaded, shard: Shard) -> None:
        draws = {name: Draws(generator, shard) for name, generator in self.generators.items()}
        images = self.stage.schedule.augmented(
            loaded.pixels, self.stage.data.size, draws["augment"]
        )
        views = draw_views(self.stage.tasks, Batch(images, loaded.labels, loaded.positions), draws)
        with torch.autocast(self.world.device.type, torch.bfloat16, self.bf16, cache_enabled=False):
            figures = self._forward(views)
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

    def epoch_means(self) -> dict[str, float]:
        *sums, count = self.world.sum(self._totals.clone()).tolist()
        return {name: total / count for name, total in zip(self._names, sums, strict=True)}
