"""A stage: one backbone trained on one dataset with a set of tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import safetensors.torch
import torch
from torch import nn

from raysweep.data.splits import Splits
from raysweep.errors import InputError, unknown
from raysweep.evaluation.inference import Inference
from raysweep.hashing import digest
from raysweep.models import ModelSettings
from raysweep.models.backbone import Backbone
from raysweep.models.network import CLASSIFIER, Network, seeded
from raysweep.models.weights import Weights, serialise
from raysweep.objectives import Objective
from raysweep.tasks.base import LossTerm, Site, Task
from raysweep.training.hardware import uses_bf16
from raysweep.training.schedule import Schedule
from raysweep.usercode import blame
from raysweep.world import World

# Raise it when the loop, augmentation or a backbone computes something else.
REVISION = 1


@dataclass(frozen=True, eq=False)
class Stage:
    model: ModelSettings
    tasks: tuple[LossTerm, ...]  # the objective first, if there is one
    schedule: Schedule
    data: Splits
    seed: int
    workers: int
    start: "Stage | Weights | None" = None  # what the backbone continues from

    @cached_property
    def id(self) -> str:
        """A hash of all that determines the weights. OOD sets and paths are not among it."""
        return digest(
            REVISION,
            self.model.identity(),
            [task.identity(self.site) for task in self.tasks],
            self.schedule.hashed(),
            (self.data.train.fingerprint, self.data.classes, self.data.size),
            self.data.val and self.data.val.fingerprint,
            self.schedule.oracle and self.data.test and self.data.test.fingerprint,
            self.start and self.start.id,
            (self.seed, self.workers),
        )

    @property
    def stored_start(self) -> str:
        """The id of the stage that it continues from, if any."""
        if isinstance(self.start, Weights):
            return self.start.stage
        return self.start.id if self.start else ""

    @property
    def objective(self) -> Objective | None:
        return self.tasks[0] if isinstance(self.tasks[0], Objective) else None

    @property
    def pretext_tasks(self) -> list[Task]:
        return [task for task in self.tasks if isinstance(task, Task)]

    @property
    def is_pretraining(self) -> bool:
        return self.objective is None

    @property
    def classifies(self) -> bool:
        return self.tasks[0].head_name == CLASSIFIER

    def frozen_parameters(self, backbone: Backbone) -> Iterator[nn.Parameter]:
        parts = dict(backbone.layers.named_children()) | {"all": backbone}
        for name in self.schedule.frozen:
            if name not in parts:
                raise unknown(f"part of {self.model.backbone} in train.frozen,", name, parts)
            yield from parts[name].parameters()

    def weight_of(self, task: LossTerm) -> float:
        """Tasks that pretrain together are averaged, each relative to its loss by chance."""
        if isinstance(task, Task) and not self.tasks[0].is_main and len(self.tasks) > 1:
            return task.weight / task.chance_loss(self.site) / len(self.tasks)
        return task.weight

    @property
    def label(self) -> str:
        return "+".join(task.name for task in self.tasks)

    @cached_property
    def kind(self) -> str:
        """Stages of one kind need about the same time and memory for a step."""
        own = self.schedule
        batch = own.batch_size * own.views * len(self.data.train.domain_names)
        network = self.model.backbone, self.data.size, own.frozen
        return digest(network, self.label, batch, own.attack_steps, own.execution())

    @cached_property
    def site(self) -> Site:
        backbone, channels, side, width = probe(self.model, self.data.size)
        classes = len(self.data.classes)
        return Site(
            backbone, self.data.size, channels, side, width, classes, self.data.train, self.tasks
        )

    def check(self) -> None:
        for task in self.tasks:
            task.check(self.site)
        if isinstance(self.start, Weights):
            self.start.fit_to(self.site.backbone)
        if self.schedule.keep == "best" and not self.data.val:
            raise InputError("train.keep=best needs validation images. Raise data.val_fraction.")
        needed = 2 * self.workers
        images = self.data.train.largest_domain
        if min(self.schedule.batch_size, images) < needed:
            raise InputError(
                f"With {self.workers} workers a batch needs at least {needed} images, but batches "
                f"have {self.schedule.batch_size} and the training set has {images}."
            )
        list(self.frozen_parameters(self.site.backbone))
        self._check_combinations()

    def _check_combinations(self) -> None:
        schedule, main = self.schedule, self.tasks[0]
        detects = not (self.classifies or self.is_pretraining)
        reasons = {
            f"train.mixup blends labels, which {main.name} cannot take": schedule.mixup
            and not (self.objective and self.objective.takes_mixup),
            "train.lighting leaves [0, 1], which train.attack_steps keeps to": schedule.lighting
            and schedule.attack_steps,
            f"{main.name} crops and flips by itself, so it needs train.augment=none, "
            "train.policy=none, data.fit=stretch and data.zoom=1": detects
            and (
                schedule.augment != "none"
                or schedule.policy != "none"
                or self.data.train.pixels.name != f"{self.data.size}-stretch"
            ),
            f"{main.name} has no classifier for train.keep=best, train.oracle, attacks "
            "or CUDA graphs": detects
            and (
                schedule.keep == "best"
                or schedule.oracle
                or schedule.attack_steps
                or schedule.cuda_graph
            ),
        }
        for reason, applies in reasons.items():
            if applies:
                raise InputError(f"These settings cannot be combined: {reason}.")

    def dump(self, network: Network) -> bytes:
        """The weights to store. Pretraining's large heads are of no further use."""
        unused = (
            task for task in self.pretext_tasks if self.is_pretraining and not task.saves_head
        )
        dropped = tuple(f"heads.{task.head_name}." for task in unused)
        state = network.state_dict()
        return serialise({key: t for key, t in state.items() if not key.startswith(dropped)})

    def untrained(self, world: World) -> Inference:
        bf16 = uses_bf16(self.schedule.precision, world.device)
        return Inference(self.build_network(world.device), self.data.size, world, bf16)

    def restore(self, weights: bytes, world: World) -> Inference:
        """The stored network, in float32, which is what reported figures and exports use."""
        network = self.build_network(world.device)
        network.load_state_dict(safetensors.torch.load(weights), strict=not self.is_pretraining)
        return Inference(network, self.data.size, world, bf16=False)

    def build_network(self, device: torch.device) -> Network:
        """Fresh weights. Each part has its own seed, so adding a task changes no other part."""
        with seeded(self.seed, "backbone"):
            backbone = self.model.build(self.data.size)
        heads = {}
        for task in self.tasks:
            with seeded(self.seed, "head", task.head_name):
                heads[task.head_name] = task.head(self.site)
        network = Network(backbone, heads).to(device)
        return network.to(memory_format=torch.channels_last)


@lru_cache(maxsize=4)
def probe(model: ModelSettings, size: int) -> tuple[Backbone, int, int, int]:
    """A sample backbone, its final map's channels and side, and its vectors' width."""
    with seeded("probe"), torch.no_grad():
        try:
            backbone = model.build(size).eval()
            maps = backbone(torch.zeros(2, 3, size, size).to(memory_format=torch.channels_last))
        except (RuntimeError, AssertionError) as error:
            reason = blame(error) or error
            raise InputError(f"{model.backbone} cannot take data.size={size}: {reason}") from None
        if maps.ndim != 4 or maps.shape[2] != maps.shape[3]:
            raise InputError(
                f"{model.backbone} must give square maps [B, C, h, w] or vectors [B, D]."
            )
        return backbone, maps.shape[1], maps.shape[2], backbone.embed(maps).shape[1]
