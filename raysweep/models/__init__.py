"""Backbones by name."""

from collections.abc import Callable

from raysweep.errors import unknown
from raysweep.models import resnets
from raysweep.models.backbone import Backbone
from raysweep.settings import Settings

BACKBONES: dict[str, Callable[[], Backbone]] = {
    "preact_resnet18": resnets.preact_resnet18,
    "resnet32": resnets.resnet32,
    "tiny": resnets.tiny,
}


class ModelSettings(Settings):
    backbone: str = "preact_resnet18"

    def check(self) -> None:
        if self.backbone not in BACKBONES:
            raise unknown("backbone", self.backbone, BACKBONES)

    def build(self) -> Backbone:
        return BACKBONES[self.backbone]()
