"""The interface between the training loop and a task or an objective."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysweep.data.draws import Draws, Shard
from raysweep.data.splits import ImageSet
from raysweep.extensions import check_methods, check_name, default_instance, is_ours
from raysweep.fingerprint import fingerprint
from raysweep.fingerprint.loaded import loaded_state
from raysweep.models.backbone import Backbone
from raysweep.settings import NonNegative, Settings
from raysweep.world import World

T = TypeVar("T")

# Tasks and objectives share one table, since a name is also the prefix of its settings.
LOSS_TERMS: dict[str, type["LossTerm"]] = {}
SECTIONS = ("data", "model", "pretrain", "train", "ood", "eval", "run")
RESERVED_NAMES = {*SECTIONS, "none", "classifier", "class", *dir(nn.ModuleDict())}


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
    tasks: tuple["LossTerm", ...]  # all that train here, the main one first

    @property
    def domains(self) -> int:
        """How many source domains there are."""
        return len(self.train.domain_names)


class Batch(NamedTuple):
    images: Tensor  # augmented, in [0, 1]: [B, 3, size, size]
    labels: Tensor  # [B]
    positions: Tensor  # in `source`: [B]
    domains: Tensor  # each image's domain, numbered from 0: [B]
    source: ImageSet | None = None


class Features(NamedTuple):
    maps: Tensor  # [B, channels, side, side]
    vectors: Tensor  # [B, width]
    world: World  # with `shard`, for losses that span the workers' parts of a batch
    shard: Shard
    domains: Tensor  # the batch's: [B]
    # A training batch cycles through the domains, with each image's views side by side.
    domain_count: int = 1
    views: int = 1
    levels: Sequence[Tensor] = ()  # the maps at each resolution, if the task `needs_levels`

    def by_domain(self, values: Tensor) -> Tensor:
        """One value for each image, [B, ...], regrouped as [domains, images of each, ...].

        The result holds all workers' images, and gradients flow back to each.
        """
        whole = self.world.whole(values, self.shard.start, self.shard.total)
        return whole.unflatten(0, (-1, self.domain_count, self.views)).transpose(0, 1).flatten(1, 2)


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


class LossTerm(Settings):
    """One loss on the backbone: a task or an objective. Its fields are settings, `<name>.<field>`.

    `view` and `loss` run in every step. They must keep shapes fixed and read nothing back from
    the device (no `.item()`, no boolean masks), and take random numbers from `draws`.
    """

    name: ClassVar[str]
    # Raise it when the term computes something else, so that stored results are not reused.
    revision: ClassVar[int] = 1
    # Whether the classifier sees this term's view too, in the same forward pass.
    shares_view: ClassVar[bool] = False
    # Whether its own view goes through the main term's forward pass, and so shares its BatchNorm.
    joins_pass: ClassVar[bool] = False
    # Whether the other terms of its stage only assist it. Otherwise they are averaged as equals.
    is_main: ClassVar[bool] = False
    cosine_heads: ClassVar[bool] = False
    needs_levels: ClassVar[bool] = False

    weight: NonNegative = 1.0

    def head(self, site: Site) -> nn.Module:
        raise NotImplementedError

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        """The images that the backbone sees for this term, and their targets."""
        raise NotImplementedError

    def loss(self, head: Any, features: Features, targets: Tensor) -> dict[str, Tensor]:
        """The batch's mean "loss", and any other means worth recording."""
        raise NotImplementedError

    # Most terms need none of what follows.

    @property
    def head_name(self) -> str:
        return self.name

    def check(self, site: Site) -> None:
        """Raise InputError if these settings cannot work at `site`."""

    def identity(self, site: Site) -> dict[str, Any]:
        """Everything about this term that determines a result."""
        # A user's class may extend one of ours, so the revision counts for it too.
        revision = self.revision if is_ours(type(self)) else (self.revision, _code_of(self, site))
        return {"name": self.name, "revision": revision, **self.hashed()}

    def parameter_groups(self, head: Any) -> list[dict[str, Any]]:
        return [{"params": list(head.parameters())}]

    def plan_epoch(self, head: Any, epoch: Epoch) -> EpochPlan | None:
        """Work between epochs, which may choose the images that the next one visits."""
        return None

    def total_loss(self, loss: Tensor, head: Any, network: nn.Module) -> Tensor:
        """A last say over the sum of all terms."""
        return loss


class Task(LossTerm):
    """A loss that pretrains the backbone, or trains it beside the objective."""

    needs_labels: ClassVar[bool] = False
    beside_classifier: ClassVar[bool] = True
    prefers_edges: ClassVar[bool] = False  # turns `model.sobel` on, unless it is set
    saves_head: ClassVar[bool] = True
    # What `loss` returns that is also measured on validation images when pretraining.
    validated: ClassVar[tuple[str, ...]] = ("loss",)
    # The report's caption for `illustrate_head`, if the task defines that.
    head_caption: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        register(cls, Task, required=["head", "view"])

    def loss(self, head: Any, features: Features, targets: Tensor) -> dict[str, Tensor]:
        return classification(head(features.vectors), targets)

    @property
    def has_head(self) -> bool:
        """False for a task that only alters the classifier's images."""
        return True

    def illustrate(self, batch: Batch, draws: Draws) -> dict[str, Tensor]:
        """For previews: titled strips of one picture in [0, 1] for each image."""
        images, _ = self.view(batch, draws)
        columns = torch.arange(count := len(batch.images))
        copy = columns % (len(images) // count)  # of a view that holds several of each image
        return {self.name: images[copy * count + columns]}

    def illustrate_head(self, head: Any, images: Tensor, maps: Tensor) -> dict[str, Tensor]:
        """For the report: such strips of what the trained head makes of the images' `maps`."""
        raise NotImplementedError

    def chance_loss(self, site: Site) -> float:
        """The loss of guessing. Tasks that pretrain together are each divided by theirs."""
        return 1.0

    def pretraining(self, chosen: dict[str, Any]) -> dict[str, Any]:
        """The schedule on which this task pretrains, given what the user has `chosen`."""
        usual = {"epochs": 20, "batch_size": 192, "lr": 0.01, "weight_decay": 5e-5, "lr_drops": 0.5}
        return usual | chosen


def register(kind: type[LossTerm], base: type[LossTerm], required: Sequence[str]) -> None:
    """Check a new subclass of `base` and enter it under its name. One without a name is a base."""
    if "name" in vars(kind):
        check_name(kind, kind.name, LOSS_TERMS, RESERVED_NAMES)
        check_methods(default_instance(kind), base, required)
        LOSS_TERMS[kind.name] = kind


def _code_of(term: LossTerm, site: Site) -> tuple[str, str]:
    outputs = site.classes, site.domains
    values = (*term.effective().values(), site.size, site.channels, site.side, site.width, outputs)
    return fingerprint(type(term)), loaded_state(type(term), values, lambda: term.head(site))


def classification(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """`labels` are classes [B], or blends of them [B, C]."""
    correct = logits.argmax(dim=1) == (labels if labels.ndim == 1 else labels.argmax(dim=1))
    return {"loss": F.cross_entropy(logits, labels), "accuracy": 100 * correct.float().mean()}
