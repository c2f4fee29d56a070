"""Pretraining on labels: the baseline that the pretext tasks are compared with."""

import math
from typing import Any

from torch import Tensor, nn

from raysweep.data.draws import Draws
from raysweep.tasks.base import Batch, Site, Task
from raysweep.tasks.heads import PretextHead


class Supervised(Task):
    name = "supervised"
    shares_view = True
    needs_labels = True
    beside_classifier = False
    saves_head = False
    validated = ("loss", "accuracy")

    def head(self, site: Site) -> nn.Module:
        return PretextHead(site, site.classes)

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        return batch.images, batch.labels

    def chance_loss(self, site: Site) -> float:
        return math.log(site.classes)

    def pretraining(self, chosen: dict[str, Any]) -> dict[str, Any]:
        usual = {"epochs": 90, "batch_size": 256, "lr": 0.01, "weight_decay": 5e-4}
        return usual | {"lr_drops": (0.3333, 0.6666)} | chosen
