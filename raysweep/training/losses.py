"""A stage's tasks combined into one loss."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from raysweep.data.draws import Draws, Shard
from raysweep.errors import InputError
from raysweep.evaluation.attacks import pgd
from raysweep.models.backbone import full_precision
from raysweep.models.network import CLASSIFIER, Network
from raysweep.tasks.base import Batch, Features, LossTerm
from raysweep.training.stage import Stage
from raysweep.world import World


class Losses(nn.Module):
    """The total loss and each task's figures. Each distinct view takes one forward pass."""

    def __init__(
        self, stage: Stage, tasks: Sequence[LossTerm], network: Network, world: World
    ) -> None:
        super().__init__()
        self.schedule, self.tasks, self.network, self.world = stage.schedule, tasks, network, world
        self.weights = [stage.weight_of(task) for task in tasks]
        self.domain_count = stage.site.domains

    def forward(self, batch: Batch, draws: Mapping[str, Draws]) -> dict[str, Tensor]:
        with full_precision(batch.images):
            inputs, places, targets = self._arrange(batch, draws)
        shard = draws[self.tasks[0].name].shard

        def figures_at(inputs: Sequence[Tensor]) -> dict[str, Tensor]:
            return self._figures(inputs, places, targets, batch.domains, shard)

        if self.schedule.attack_steps and self.network.training:
            noise = draws["attack"]
            starts = [
                noise.uniform(len(x) // len(batch.images), *x.shape[1:])
                .transpose(0, 1)
                .flatten(0, 1)
                for x in inputs
            ]
            sizes = (
                self.schedule.attack_steps,
                self.schedule.attack_step,
                self.schedule.attack_radius,
            )
            inputs = pgd(lambda near: figures_at(near)["loss"], inputs, starts, *sizes)
        figures = figures_at(inputs)
        for task in self.tasks:
            head = self.network.heads[task.head_name]
            figures["loss"] = task.total_loss(figures["loss"], head, self.network)
        return figures

    def _arrange(
        self, batch: Batch, draws: Mapping[str, Draws]
    ) -> tuple[list[Tensor], list[tuple[int, slice]], list[Any]]:
        """The input of each forward pass; and each task's pass, its rows there and its targets."""
        views, shared = [], batch
        for task in self.tasks:  # those that share the classifier's view alter it in turn
            views.append(task.view(shared if task.shares_view else batch, draws[task.name]))
            if task.shares_view:
                shared = shared._replace(images=views[-1][0])

        passes: list[list[Tensor]] = []
        places: dict[int, tuple[int, slice]] = {}
        seen = [
            shared.images if t.shares_view else view[0]
            for t, view in zip(self.tasks, views, strict=True)
        ]
        for task, images in zip(self.tasks, seen, strict=True):
            if id(images) not in places:
                number = 0 if task.joins_pass and self.tasks[0].is_main else len(passes)
                if number == len(passes):
                    passes.append([])
                start = sum(map(len, passes[number]))
                places[id(images)] = number, slice(start, start + len(images))
                passes[number].append(images)
        inputs = [torch.cat(parts) if len(parts) > 1 else parts[0] for parts in passes]
        return inputs, [places[id(images)] for images in seen], [view[1] for view in views]

    def _figures(
        self,
        inputs: Sequence[Tensor],
        places: Sequence[tuple[int, slice]],
        targets: Sequence[Any],
        domains: Tensor,
        shard: Shard,
    ) -> dict[str, Tensor]:
        backbone = self.network.backbone
        outputs = [
            backbone.levels(x) if self.tasks[0].needs_levels else [backbone(x)] for x in inputs
        ]
        vectors = [backbone.embed(levels[-1]) for levels in outputs]
        views = self.schedule.views if self.network.training else 1
        figures: dict[str, Tensor] = {}
        terms = []
        for task, weight, (number, rows), own_targets in zip(
            self.tasks, self.weights, places, targets, strict=True
        ):
            levels = [_rows(level, rows) for level in outputs[number]]
            features = Features(
                maps=levels[-1],
                vectors=_rows(vectors[number], rows),
                world=self.world,
                shard=shard,
                domains=domains,
                domain_count=self.domain_count,
                views=views,
                levels=levels,
            )
            own = task.loss(self.network.heads[task.head_name], features, own_targets)
            _check_result(task, own)
            terms.append(weight * own["loss"].float())
            prefix = "class" if task.head_name == CLASSIFIER else task.name
            figures |= {f"{prefix}/{name}": value.detach() for name, value in own.items()}
        return {"loss": torch.stack(terms).sum(), **figures}


def _check_result(task: LossTerm, result: object) -> None:
    method = f"`loss` of {type(task).__name__}"
    if not isinstance(result, dict) or "loss" not in result:
        raise InputError(f'{method} must return a dict, such as {{"loss": loss}}.')
    for name, value in result.items():
        if not isinstance(value, Tensor) or value.ndim:
            raise InputError(f"{method} must give {name!r} as a scalar tensor, the batch's mean.")


def _rows(tensor: Tensor, rows: slice) -> Tensor:
    # A slice's gradient is not channels-last, so take none where it would be the whole.
    return (
        tensor
        if rows.stop - rows.start == len(tensor)
        else tensor.split([rows.start, rows.stop - rows.start, len(tensor) - rows.stop])[1]
    )
