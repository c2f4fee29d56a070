"""timm's and torchvision's models as backbones."""

import re
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from raysweep.environment import variables
from raysweep.errors import InputError, MissingData, unknown
from raysweep.models import hub, weights
from raysweep.models.backbone import IMAGENET, Backbone, Statistics

TORCHVISION = "torchvision/"


def names() -> list[str]:
    import timm
    import torchvision

    classifiers = torchvision.models.list_models(torchvision.models)
    return [*timm.list_models(), *(TORCHVISION + name for name in classifiers)]


def resolve(name: str) -> str | None:
    """`timm/…`, `torchvision/…` or `hf-hub:…`, if it exists. A bare name is timm's first."""
    import timm

    if name.startswith(hub.PREFIX):
        repository = name.removeprefix(hub.PREFIX)
        if repository.removeprefix("timm/") in timm.list_pretrained():
            return resolve(repository)
        hub.config(name)
        return name
    own = name.removeprefix("timm/")
    if not name.startswith(TORCHVISION) and timm.is_model(own):
        if "." in own and own not in timm.list_pretrained():
            tags = timm.list_pretrained(own.partition(".")[0] + ".*")
            raise InputError(f"timm has no weights {own}. It has: {', '.join(tags) or 'none'}.")
        return "timm/" + own
    full = TORCHVISION + name.removeprefix(TORCHVISION)
    return full if full in names() else None


def unknown_backbone(name: str, others: list[str]) -> InputError:
    is_repository = re.fullmatch(r"[\w-]+/[\w.-]+", name)
    if is_repository and not name.startswith(("timm/", TORCHVISION)):
        return InputError(
            f"Unknown backbone {name!r}. {hub.timm_hint(name)} "
            f"If the repository is in timm's format, write {hub.PREFIX}{name}."
        )
    return unknown("backbone", name, [*others, *names()])


def users_timm_model(name: str) -> Any:
    """The function behind a timm model that the user has registered, or else None."""
    if not name.startswith("timm/"):
        return None
    from timm.models import model_entrypoint

    function = model_entrypoint(name.removeprefix("timm/"))
    return None if function.__module__.startswith("timm.") else function


def torchvision_statistics(name: str) -> Statistics:
    """The normalisation that the model's published weights were trained with."""
    from torchvision.models import get_model_weights

    transform = get_model_weights(name.removeprefix(TORCHVISION))["DEFAULT"].transforms()
    return tuple(transform.mean), tuple(transform.std)


def build(
    name: str, size: int, pretrained: bool = False, statistics: Statistics = IMAGENET
) -> Backbone:
    if name.startswith(TORCHVISION):
        return _torchvision(name.removeprefix(TORCHVISION), size, pretrained, statistics)
    return Timm(name.removeprefix("timm/"), size, pretrained)


@lru_cache(maxsize=2)
def pretrained_weights(name: str, size: int) -> weights.Weights:
    try:
        with (
            variables(TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"),
            torch.random.fork_rng(devices=[]),
        ):
            if name.startswith(hub.PREFIX):
                state = hub.state_dict(name)
            else:
                state = build(name, size, pretrained=True).state_dict()
    except Exception as error:  # each library and its downloader raise their own kinds
        raise MissingData(
            f"Could not get pretrained weights for {name} at data.size={size} "
            f"({weights.summary(error)}).\n"
            "Check the network, give a file as model.weights, or set model.pretrained=false."
        ) from None
    return weights.parse(name, weights.serialise(state))


class Timm(Backbone):
    layers: Any

    def __init__(self, name: str, size: int, pretrained: bool) -> None:
        import timm

        if name.startswith(hub.PREFIX):
            is_fixed = hub.config(name).fixed_input_size
        else:
            is_fixed = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
        sized: dict[str, Any] = {"img_size": size} if is_fixed else {}
        model: Any = timm.create_model(name, pretrained, num_classes=0, **sized)
        super().__init__(model, (model.pretrained_cfg["mean"], model.pretrained_cfg["std"]))
        self._channels_first = getattr(model, "output_fmt", "NCHW") == "NCHW"

    def features(self, inputs: Tensor) -> Tensor:
        features = self.layers.forward_features(inputs)
        if self._channels_first and getattr(features, "ndim", 0) == 4:
            return features
        return self.layers.forward_head(features, pre_logits=True)

    def embed(self, maps: Tensor) -> Tensor:
        if self.is_convolutional:  # some have layers after the pooling
            return self.layers.forward_head(maps, pre_logits=True)
        return maps.flatten(1)


def _torchvision(name: str, size: int, pretrained: bool, statistics: Statistics) -> Backbone:
    from torchvision import models
    from torchvision.models.feature_extraction import create_feature_extractor, get_graph_node_names

    options: dict[str, Any] = {}
    if name in ("googlenet", "inception_v3"):  # as their pretrained weights expect
        options = {"transform_input": True, "init_weights": False}
    elif name.startswith("vit_") and not pretrained:
        options = {"image_size": size}
    model = models.get_model(name, weights="DEFAULT" if pretrained else None, **options)
    if name.startswith(("vit_", "swin_", "maxvit_")):
        last = [key for key, module in model.named_modules() if isinstance(module, nn.Linear)][-1]
        model.set_submodule(last, nn.Identity())
        return Backbone(model, statistics)
    nodes = get_graph_node_names(model, suppress_diff_warning=True)[1]
    ends = ("avgpool", "adaptive_avg_pool2d", "mean", "classifier")
    pooling = next(n for n, node in enumerate(nodes) if node.startswith(ends))
    return Backbone(
        create_feature_extractor(model, [nodes[pooling - 1]], suppress_diff_warning=True),
        statistics,
    )
