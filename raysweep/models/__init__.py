"""Backbones by name: ours, a user's own, timm's and torchvision's."""

from collections.abc import Callable, Mapping
from dataclasses import field, replace
from typing import Any, Literal, Self, TypeVar

from torch import nn

from raysweep.errors import InputError
from raysweep.fingerprint import fingerprint
from raysweep.fingerprint.loaded import loaded_state
from raysweep.models import alexnet, hub, libraries, resnets
from raysweep.models.backbone import IMAGENET, Backbone, Statistics
from raysweep.models.weights import Weights
from raysweep.settings import Settings, added

Builder = TypeVar("Builder", bound=Callable[[], nn.Module])

BACKBONES: dict[str, Callable[[], Backbone]] = {
    "alexnet_bn": alexnet.narrow,
    "alexnet_bn_wide": alexnet.wide,
    "cifar_resnet50": resnets.cifar_resnet50,
    "preact_resnet18": resnets.preact_resnet18,
    "resnet32": resnets.resnet32,
    "tiny": resnets.tiny,
    "wrn40_2": resnets.wrn40_2,
}
USERS_BACKBONES: dict[str, Callable[[], nn.Module]] = {}


def register_backbone(function: Builder) -> Builder:
    """Make a function's name a value of `model.backbone`. See docs/your-own.md."""
    if function.__name__ in BACKBONES:
        raise InputError(f"There already is a backbone {function.__name__}. Rename yours.")
    USERS_BACKBONES[function.__name__] = function
    return function


class ModelSettings(Settings):
    backbone: str = "preact_resnet18"
    pretrained: bool | None = None
    weights: str | None = None
    sobel: bool | None = None
    normalisation: Literal["own", "imagenet"] = added("own")
    # Holding a user's function is what carries it to Ray's workers.
    _function: Any = field(default=None, repr=False)

    def changed(self, values: Mapping[str, object], prefix: str = "") -> Self:
        function: Any = values.get("backbone")
        if callable(function):
            values = {**values, "backbone": register_backbone(function).__name__}
        changed = super().changed(values, prefix)
        if changed.backbone == self.backbone and not callable(function):
            return changed
        return replace(changed, _function=USERS_BACKBONES.get(changed.backbone))

    def identity(self) -> dict[str, Any]:
        identity: dict[str, Any] = {"backbone": self.backbone, "sobel": self.sobel}
        if function := self._function:
            identity["code"] = fingerprint(function), loaded_state(function, (), function)
        elif registered := libraries.users_timm_model(self.backbone):
            identity["code"] = fingerprint(registered)
        elif self.backbone.startswith(hub.PREFIX):  # its owner can change it
            identity["config"] = hub.config(self.backbone)
        if self._statistics != IMAGENET:
            identity["normalisation"] = self._statistics
        return identity

    def check(self) -> None:
        if not self._is_built_here and not libraries.resolve(self.backbone):
            raise libraries.unknown_backbone(self.backbone, [*BACKBONES, *USERS_BACKBONES])
        if self.backbone == "alexnet_bn_wide" and self.sobel is False:
            raise InputError("alexnet_bn_wide always has a Sobel stage. For colour use alexnet_bn.")

    def published_weights(self, size: int) -> Weights | None:
        """A library's pretrained weights, if they are asked for or the name implies them."""
        names_weights = "." in self.backbone or self.backbone.startswith(hub.PREFIX)
        wanted = names_weights if self.pretrained is None else self.pretrained
        if wanted and not self._is_built_here and (name := libraries.resolve(self.backbone)):
            return libraries.pretrained_weights(name, size)
        return None

    def architecture(self, edges_by_default: bool) -> "ModelSettings":
        """These settings with nothing left open, and without the weights."""
        sobel = edges_by_default if self.sobel is None else self.sobel
        if self.backbone == "alexnet_bn_wide" or (self.backbone == "alexnet_bn" and sobel):
            return ModelSettings(backbone="alexnet_bn_wide", sobel=True)
        name = self.backbone if self._is_built_here else libraries.resolve(self.backbone)
        return replace(self, backbone=str(name), sobel=sobel, weights=None, pretrained=None)

    def build(self, size: int) -> Backbone:
        if self._function:
            module = self._function()
            backbone = module if isinstance(module, Backbone) else Backbone(module, IMAGENET)
        elif self.backbone in BACKBONES:
            backbone = BACKBONES[self.backbone]()
        else:
            backbone = libraries.build(self.backbone, size, statistics=self._statistics)
        if self.sobel and backbone.sobel is None:
            backbone.see_edges()
        return backbone

    @property
    def is_users(self) -> bool:
        return bool(self._function)

    @property
    def _statistics(self) -> Statistics:
        """Those that a torchvision model normalises by."""
        is_torchvision = self.backbone.startswith(libraries.TORCHVISION)
        if is_torchvision and self.normalisation == "own":
            return libraries.torchvision_statistics(self.backbone)
        return IMAGENET

    @property
    def _is_built_here(self) -> bool:
        return self.is_users or self.backbone in BACKBONES
