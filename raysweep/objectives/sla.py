"""SLA+SD: Lee et al. (2020), Self-supervised Label Augmentation via Input Transformations.

A joint head tells class and rotation together, and teaches the plain head, which predicts.
"""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from raysweep.data.draws import Draws
from raysweep.errors import InputError
from raysweep.objectives.base import Objective
from raysweep.tasks.base import Batch, Features, Site, classification
from raysweep.tasks.rotation import four_turns


class Sla(Objective):
    name = "sla"

    def check(self, site: Site) -> None:
        if clashing := [task.name for task in site.tasks[1:] if task.shares_view]:
            raise InputError(
                f"sla turns the classifier's images itself, so {clashing[0]} cannot alter them."
            )

    def head(self, site: Site) -> nn.Module:
        plain = super().head(site)
        plain.joint = nn.Linear(site.width, 4 * site.classes)
        return plain

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        images, turns = four_turns(batch.images)
        return images, 4 * batch.labels.repeat(4) + turns

    def loss(self, head: Any, features: Features, targets: Tensor) -> dict[str, Tensor]:
        count = len(targets) // 4
        joint, plain = head.joint(features.vectors).float(), head(features.vectors[:count]).float()
        # For each class, the mean of its logit for turn k on the copy that has turn k.
        aggregate = joint.detach().view(4, count, -1, 4).diagonal(dim1=0, dim2=3).mean(dim=2)
        distilled = F.kl_div(
            plain.log_softmax(1), aggregate.log_softmax(1), reduction="batchmean", log_target=True
        )
        figures = classification(plain, targets[:count] // 4)
        return figures | {"loss": figures["loss"] + F.cross_entropy(joint, targets) + distilled}
