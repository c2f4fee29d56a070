"""The interface between the training loop and a task."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysweep.data.draws import Draws, Shard
from raysweep.data.splits import ImageSet
from raysweep.errors import InputError
from raysweep.fingerprint import fingerprint
from raysweep.fingerprint.loaded import loaded_state
from raysweep.models.backbone import Backbone
from raysweep.settings import NonNegative, Settings
from raysweep.world import World

T = TypeVar("T")

TASKS: dict[str, type["Task"]] = {}


@dataclass(frozen=True)
class Site:
    """What a task's head is built for."""

    backbone: Backbone
    size: int  # the input's side
    channels: int  # of the final feature map
    side: int  # of the final feature map
    width: int  # of the vectors that the classifier sees
    classes: int
    train: ImageSet
    tasks: tuple["Task", ...]  # all that train here, the main one first


class Batch(NamedTuple):
    images: Tensor  # augmented, in [0, 1]: [B, 3, size, size]
    labels: Tensor  # [B]; image n is from source domain n % domains
    positions: Tensor  # in `source`: [B]
    source: ImageSet | None = None


class Features(NamedTuple):
    maps: Tensor  # [B, channels, side, side]
    vectors: Tensor  # [B, width]
    world: World  # with `shard`, for losses that span the workers' parts of a batch
    shard: Shard
    levels: Sequence[Tensor] = ()  # the maps at each resolution, if the task `needs_levels`


class Encoder(Protocol):
    """The network between epochs, in evaluation mode and on unaugmented images."""

    @property
    def world(self) -> World: ...

    def vectors(self, batch: Batch) -> Tensor: ...

    def levels(self, images: Tensor) -> list[Tensor]: ...

    def each(
        self, images: ImageSet, function: Callable[[Batch], T], every: int = 1
    ) -> Iterator[T]: ...


class Epoch(NamedTuple):
    """The one that is about to begin."""

    share_done: float
    train: ImageSet
    encoder: Encoder
    rng: np.random.Generator


class EpochPlan(NamedTuple):
    positions: np.ndarray  # the images to visit, in order
    figures: dict[str, float]


class Task(Settings):
    """One loss on the backbone. Its fields are its settings, under `<name>.<field>`.

    `view` and `loss` run in every step. They must keep shapes fixed and read nothing back from
    the device (no `.item()`, no boolean masks), and take random numbers from `draws`.
    """

    name: ClassVar[str]
    # Raise it when the task computes something else, so that stored results are not reused.
    revision: ClassVar[int] = 1
    # Whether the classifier sees this task's view too, in the same forward pass.
    shares_view: ClassVar[bool] = False
    # Whether its own view goes through the main task's forward pass, and so shares its BatchNorm.
    joins_pass: ClassVar[bool] = False
    # Whether the other tasks of its stage only assist it. Otherwise they are averaged as equals.
    is_main: ClassVar[bool] = False
    cosine_heads: ClassVar[bool] = False
    needs_levels: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = False
    beside_classifier: ClassVar[bool] = True
    prefers_edges: ClassVar[bool] = False  # turns `model.sobel` on, unless it is set
    saves_head: ClassVar[bool] = True
    # What `loss` returns that is also measured on validation images when pretraining.
    validated: ClassVar[tuple[str, ...]] = ("loss",)

    weight: NonNegative = 1.0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            _check_definition(cls)
            TASKS[cls.name] = cls

    def head(self, site: Site) -> nn.Module:
        raise NotImplementedError

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        """The images that the backbone sees for this task, and their targets."""
        raise NotImplementedError

    def loss(self, head: Any, features: Features, targets: Tensor) -> dict[str, Tensor]:
        """The batch's mean "loss", and any other means worth recording."""
        return classification(head(features.vectors), targets)

    # Most tasks need none of what follows.

    @property
    def head_name(self) -> str:
        return self.name

    def check(self, site: Site) -> None:
        """Raise InputError if these settings cannot work at `site`."""

    def identity(self, site: Site) -> dict[str, Any]:
        """Everything about this task that determines a result."""
        # A user's task may extend one of ours, so the revision counts for it too.
        revision = self.revision if _is_ours(type(self)) else (self.revision, _code_of(self, site))
        return {"name": self.name, "revision": revision, **self.hashed()}

    def illustrate(self, batch: Batch, draws: Draws) -> dict[str, Tensor]:
        """For previews: titled strips of one picture in [0, 1] for each image."""
        images, _ = self.view(batch, draws)
        columns = torch.arange(count := len(batch.images))
        copy = columns % (len(images) // count)  # of a view that holds several of each image
        return {self.name: images[copy * count + columns]}

    def chance_loss(self, site: Site) -> float:
        """The loss of guessing. Tasks that pretrain together are each divided by theirs."""
        return 1.0

    def pretraining(self, chosen: dict[str, Any]) -> dict[str, Any]:
        """The schedule on which this task pretrains, given what the user has `chosen`."""
        usual = {"epochs": 20, "batch_size": 192, "lr": 0.01, "weight_decay": 5e-5, "lr_drops": 0.5}
        return usual | chosen

    def parameter_groups(self, head: Any) -> list[dict[str, Any]]:
        return [{"params": list(head.parameters())}]

    def plan_epoch(self, head: Any, epoch: Epoch) -> EpochPlan | None:
        """Work between epochs, which may choose the images that the next one visits."""
        return None

    def total_loss(self, loss: Tensor, head: Any, network: nn.Module) -> Tensor:
        """A last say over the sum of all tasks' losses."""
        return loss


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("raysweep.")


def _code_of(task: Task, site: Site) -> tuple[str, str]:
    values = (
        *task.effective().values(),
        site.size,
        site.channels,
        site.side,
        site.width,
        site.classes,
    )
    return fingerprint(type(task)), loaded_state(type(task), values, lambda: task.head(site))


def _check_definition(kind: type[Task]) -> None:
    taken = {
        "none",
        "data",
        "model",
        "pretrain",
        "train",
        "ood",
        "eval",
        "run",
        "classifier",
        "class",
    }
    taken.update(dir(nn.ModuleDict()), (name for name in TASKS if _is_ours(TASKS[name])))
    if not str(kind.name).isidentifier() or kind.name in taken:
        raise InputError(f"A task cannot be called {kind.name!r}. Use a new name like my_task.")
    for method in ("head", "view"):
        if getattr(kind, method) is getattr(Task, method):
            raise InputError(f"The task {kind.name} needs a `{method}` method.")
    try:
        kind()
    except TypeError as error:
        raise InputError(f"Every setting of {kind.name} needs a default: {error}") from None


def classification(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """`labels` are classes [B], or blends of them [B, C]."""
    correct = logits.argmax(dim=1) == (labels if labels.ndim == 1 else labels.argmax(dim=1))
    return {"loss": F.cross_entropy(logits, labels), "accuracy": 100 * correct.float().mean()}
