"""SupCLR: Khosla et al. (2020), Supervised Contrastive Learning.

Two views of each image are drawn towards all views of their class. With several workers, each
contrasts its views with the whole batch's.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysweep.data.draws import Draws
from raysweep.models.backbone import full_precision
from raysweep.settings import Positive
from raysweep.tasks.base import Batch, Features, Site, Task

BASE_TEMPERATURE = 0.07  # the authors' code scales the loss by τ over this


class SupCon(Task):
    name = "supcon"
    is_main = True
    shares_view = True
    needs_labels = True
    beside_classifier = False
    saves_head = False
    validated = ()

    temperature: Positive = 0.1

    def head(self, site: Site) -> nn.Module:
        return nn.Sequential(
            nn.Linear(site.width, site.width), nn.ReLU(), nn.Linear(site.width, 128)
        )

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        return batch.images, batch.labels

    def loss(self, head: Any, features: Features, targets: Tensor) -> dict[str, Tensor]:
        anchors, shard = F.normalize(head(features.vectors).float()), features.shard
        everyone, labels = (
            features.world.whole(own, shard.start, shard.total) for own in (anchors, targets)
        )
        with full_precision(anchors):
            similarity = anchors @ everyone.T / self.temperature
        places = torch.arange(shard.total, device=anchors.device)
        itself = places[shard.start : shard.stop, None] == places
        positive = (targets[:, None] == labels) & ~itself
        log_share = similarity - similarity.masked_fill(itself, -torch.inf).logsumexp(
            1, keepdim=True
        )
        loss = -((log_share * positive).sum(dim=1) / positive.sum(dim=1)).mean()
        return {"loss": loss * self.temperature / BASE_TEMPERATURE}

    def pretraining(self, chosen: dict[str, Any]) -> dict[str, Any]:
        optimiser = {"epochs": 1000, "batch_size": 512, "lr": 0.05, "weight_decay": 1e-4}
        rates = {"warmup": 0.01, "warmup_from": 0.2, "lr_decay": "cosine", "lr_floor": 1e-3}
        colour = {"jitter": (0.4, 0.4, 0.4, 0.1), "jitter_chance": 0.8, "grey_chance": 0.2}
        return optimiser | rates | colour | {"views": 2, "crop_area": 0.2} | chosen
