"""Backbones by name."""

from collections.abc import Callable

from raysweep.errors import InputError, unknown
from raysweep.models import alexnet, resnets
from raysweep.models.backbone import Backbone
from raysweep.settings import Settings

BACKBONES: dict[str, Callable[[], Backbone]] = {
    "alexnet_bn": alexnet.narrow,
    "alexnet_bn_wide": alexnet.wide,
    "preact_resnet18": resnets.preact_resnet18,
    "resnet32": resnets.resnet32,
    "tiny": resnets.tiny,
}


class ModelSettings(Settings):
    backbone: str = "preact_resnet18"
    weights: str | None = None
    sobel: bool | None = None

    def check(self) -> None:
        if self.backbone not in BACKBONES:
            raise unknown("backbone", self.backbone, BACKBONES)
        if self.backbone == "alexnet_bn_wide" and self.sobel is False:
            raise InputError("alexnet_bn_wide always has a Sobel stage. For colour use alexnet_bn.")

    def architecture(self, edges_by_default: bool) -> "ModelSettings":
        """These settings with nothing left open, and without the weights."""
        sobel = edges_by_default if self.sobel is None else self.sobel
        if self.backbone == "alexnet_bn_wide" or (self.backbone == "alexnet_bn" and sobel):
            return ModelSettings(backbone="alexnet_bn_wide", sobel=True)
        return self.changed({"sobel": sobel, "weights": None})

    def build(self) -> Backbone:
        backbone = BACKBONES[self.backbone]()
        if self.sobel and backbone.sobel is None:
            backbone.see_edges()
        return backbone
