"""Plain classification: empirical risk minimisation with cross-entropy."""

from torch import Tensor, nn

from raysweep.data.draws import Draws
from raysweep.models.network import CLASSIFIER
from raysweep.tasks.base import Batch, Site, Task


class Erm(Task):
    """Also the base of every other `train.objective`."""

    name = "erm"
    shares_view = True

    @property
    def head_name(self) -> str:
        return CLASSIFIER

    def head(self, site: Site) -> nn.Module:
        return nn.Linear(site.width, site.classes)

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        return batch.images, batch.labels
