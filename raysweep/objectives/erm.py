"""Plain classification: empirical risk minimisation with cross-entropy."""

from typing import Any, ClassVar

from torch import Tensor, nn

from raysweep.data.draws import Draws
from raysweep.data.splits import ImageSet
from raysweep.models.network import CLASSIFIER
from raysweep.tasks.base import Batch, Encoder, Site, Task


class Erm(Task):
    """Also the base of every other `train.objective`."""

    name = "erm"
    is_main = True
    shares_view = True
    takes_mixup: ClassVar[bool] = True

    @property
    def head_name(self) -> str:
        return CLASSIFIER

    def head(self, site: Site) -> nn.Module:
        return nn.Linear(site.width, site.classes)

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        return batch.images, batch.labels

    def evaluate(self, head: Any, images: ImageSet, encoder: Encoder) -> dict[str, float]:
        """For an objective whose head is not the classifier."""
        raise NotImplementedError
