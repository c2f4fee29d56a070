"""The interface of a `train.objective`."""

from typing import Any, ClassVar

from torch import Tensor, nn

from raysweep.data.draws import Draws
from raysweep.data.splits import ImageSet
from raysweep.models.network import CLASSIFIER
from raysweep.tasks.base import Batch, Encoder, Features, LossTerm, Site, register


class Objective(LossTerm):
    """The classifier's own loss. A subclass needs only a `name` and `loss`."""

    is_main = True
    shares_view = True
    # Whether `loss` can take blends of classes [B, C] as its targets.
    takes_mixup: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        register(cls, Objective, required=["loss"])

    def head(self, site: Site) -> nn.Module:
        """The module that turns vectors into class logits."""
        return nn.Linear(site.width, site.classes)

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        return batch.images, batch.labels

    def loss(self, head: Any, features: Features, targets: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def after_update(self, head: Any, network: nn.Module) -> None:
        """Runs after each optimiser step, without gradients.

        Keep state in the head's buffers and change it in place: checkpoints hold nothing else,
        and a CUDA graph replays only tensor operations.
        """

    # What follows is for an objective whose head is not a classifier.

    @property
    def head_name(self) -> str:
        return CLASSIFIER

    @property
    def metric_names(self) -> tuple[str, ...]:
        """The keys that `evaluate` returns."""
        return ()

    def evaluate(self, head: Any, images: ImageSet, encoder: Encoder) -> dict[str, float]:
        raise NotImplementedError
