"""The interface between the training loop and a task."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from raysweep.data.draws import Draws
from raysweep.models.backbone import Backbone
from raysweep.settings import NonNegative, Settings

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
    images: int  # in the training set


class Batch(NamedTuple):
    images: Tensor  # augmented, in [0, 1]: [B, 3, size, size]
    labels: Tensor  # [B]
    positions: Tensor  # in the training set: [B]


class Features(NamedTuple):
    maps: Tensor  # [B, channels, side, side]
    vectors: Tensor  # [B, width]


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

    weight: NonNegative = 1.0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            TASKS[cls.name] = cls

    @property
    def head_name(self) -> str:
        return self.name

    def check(self, site: Site) -> None:
        """Raise InputError if these settings cannot work at `site`."""

    def identity(self, site: Site) -> dict[str, Any]:
        """Everything about this task that determines a result."""
        return {"name": self.name, "revision": self.revision, **self.effective()}

    def head(self, site: Site) -> nn.Module:
        raise NotImplementedError

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        """The images that the backbone sees for this task, and their targets."""
        raise NotImplementedError

    def loss(self, head: Any, features: Features, targets: Tensor) -> dict[str, Tensor]:
        """The batch's mean "loss", and any other means worth recording."""
        return classification(head(features.vectors), targets)


def classification(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    return {
        "loss": F.cross_entropy(logits, labels),
        "accuracy": 100 * (logits.argmax(dim=1) == labels).float().mean(),
    }
