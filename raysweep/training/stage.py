"""A stage: one backbone trained on one dataset with a set of tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch

from raysweep.data.splits import Splits
from raysweep.errors import InputError
from raysweep.hashing import derive_seed, digest
from raysweep.models import ModelSettings
from raysweep.models.backbone import Backbone
from raysweep.models.network import Network
from raysweep.tasks.base import Site, Task
from raysweep.training.schedule import Schedule

# Raise it when the loop, augmentation or a backbone computes something else.
REVISION = 1


@dataclass(frozen=True, eq=False)
class Stage:
    model: ModelSettings
    tasks: tuple[Task, ...]
    schedule: Schedule
    data: Splits
    seed: int
    workers: int

    @cached_property
    def id(self) -> str:
        """A hash of all that determines the weights. OOD sets and paths are not among it."""
        return digest(
            REVISION,
            self.model.effective(),
            [task.identity(self.site) for task in self.tasks],
            self.schedule.effective(),
            (self.data.train.fingerprint, self.data.classes, self.data.size),
            self.data.val and self.data.val.fingerprint,
            (self.seed, self.workers),
        )

    @property
    def label(self) -> str:
        return "+".join(task.name for task in self.tasks)

    @cached_property
    def site(self) -> Site:
        backbone, *shape = _probe(self.model, self.data.size)
        channels, side, width = shape
        counts = len(self.data.classes), len(self.data.train)
        return Site(backbone, self.data.size, channels, side, width, *counts)

    def check(self) -> None:
        for task in self.tasks:
            task.check(self.site)
        needed = 2 * self.workers
        if min(self.schedule.batch_size, len(self.data.train)) < needed:
            raise InputError(
                f"With {self.workers} workers a batch needs at least {needed} images, but batches "
                f"have {self.schedule.batch_size} and the training set has {len(self.data.train)}."
            )
        if self.schedule.cuda_graph and self.workers > 1:
            raise InputError("cuda_graph works with one worker only.")

    def build_network(self, device: torch.device) -> Network:
        """Fresh weights. Each part has its own seed, so adding a task changes no other part."""
        with _seeded(self.seed, "backbone"):
            backbone = self.model.build()
        heads = {}
        for task in self.tasks:
            with _seeded(self.seed, "head", task.head_name):
                heads[task.head_name] = task.head(self.site)
        network = Network(backbone, heads).to(device)
        return network.to(memory_format=torch.channels_last)


@contextmanager
def _seeded(*names: object) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(*names))
        yield


@lru_cache(maxsize=4)
def _probe(model: ModelSettings, size: int) -> tuple[Backbone, int, int, int]:
    """A sample backbone, its final map's channels and side, and its vectors' width."""
    with _seeded("probe"), torch.no_grad():
        backbone = model.build().eval()
        maps = backbone(torch.zeros(1, 3, size, size))
        return backbone, maps.shape[1], maps.shape[2], backbone.embed(maps).shape[1]
