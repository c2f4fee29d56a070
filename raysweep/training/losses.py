"""A stage's tasks combined into one loss."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from raysweep.data.draws import Draws
from raysweep.models.backbone import full_precision
from raysweep.models.network import CLASSIFIER, Network
from raysweep.tasks.base import Batch, Features, Task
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
    """The total loss and each task's figures. Each distinct view takes one forward pass."""

    def __init__(self, stage: Stage, tasks: Sequence[Task], network: Network, world: World) -> None:
        super().__init__()
        self.tasks, self.network, self.world = tasks, network, world
        self.weights = [stage.weight_of(task) for task in tasks]

    def forward(self, batch: Batch, draws: Mapping[str, Draws]) -> dict[str, Tensor]:
        backbone, heads = self.network.backbone, self.network.heads
        with full_precision(batch.images):
            views = draw_views(self.tasks, batch, draws)
        features: dict[int, Features] = {}
        figures: dict[str, Tensor] = {}
        terms = []
        for task, weight, (images, targets) in zip(self.tasks, self.weights, views, strict=True):
            if id(images) not in features:
                maps = backbone(images)
                features[id(images)] = Features(maps, backbone.embed(maps), self.world)
            own = task.loss(heads[task.head_name], features[id(images)], targets)
            terms.append(weight * own["loss"].float())
            prefix = "class" if task.head_name == CLASSIFIER else task.name
            figures |= {f"{prefix}/{name}": value.detach() for name, value in own.items()}
        loss = torch.stack(terms).sum()
        for task in self.tasks:
            loss = task.total_loss(loss, heads[task.head_name], self.network)
        return {"loss": loss, **figures}
