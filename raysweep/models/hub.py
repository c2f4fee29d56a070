"""Models on the Hugging Face Hub. Those in timm's format load, and others get a hint."""

import re
from functools import cache
from typing import Any, NamedTuple

from torch import Tensor

from raysweep.errors import InputError, MissingData
from raysweep.models.weights import summary

PREFIX = "hf-hub:"
# How timm's tags credit the owners of original weights.
CREDITS = {"facebook": "fb", "google": "orig", "microsoft": "ms", "openai": "openai"}


class HubConfig(NamedTuple):
    """What a repository's config.json decides about the network."""

    architecture: str
    arguments: dict[str, Any]
    mean: list[float] | None
    std: list[float] | None
    fixed_input_size: bool


@cache
def config(name: str) -> HubConfig:
    import timm

    repository = name.removeprefix(PREFIX)
    try:
        cfg, architecture, arguments = timm.models.load_model_config_from_hf(repository)
    except KeyError:
        raise InputError(f"{name} is not in timm's format. {timm_hint(repository)}") from None
    except Exception as error:  # the Hub's client raises many kinds
        raise MissingData(
            f"Could not get the config.json of {name} ({summary(error)}).\n"
            "Check the name, the network and your Hugging Face login."
        ) from None
    if not timm.is_model(architecture):
        raise InputError(f"{name} is a {architecture}, which timm {timm.__version__} lacks.")
    is_fixed = cfg.get("fixed_input_size", False)
    return HubConfig(architecture, arguments, cfg.get("mean"), cfg.get("std"), is_fixed)


def state_dict(name: str) -> dict[str, Tensor]:
    """As published. timm would load a model without its head even if layers were missing."""
    from timm.models import load_state_dict_from_hf

    return load_state_dict_from_hf(name.removeprefix(PREFIX), weights_only=True)


def timm_hint(repository: str) -> str:
    """Names the plainest of timm's pretrained models whose names have the repository's words."""
    import timm

    owner, _, model = repository.partition("/")
    # timm abbreviates the registers, and often leaves the usual size out.
    words = _words(model.replace("with-registers", "reg4")) - {"224"}
    names = [name for name in timm.list_pretrained() if words <= _words(name)]
    if not names:
        return "Look for timm's copy at https://huggingface.co/timm."

    def rank(name: str) -> tuple[int, int, bool, bool]:
        architecture, _, tag = name.partition(".")
        is_owners = CREDITS.get(owner) in _words(tag)
        is_default = tag == getattr(timm.get_pretrained_cfg(architecture), "tag", None)
        lacking, extra = _words(model) - _words(name), _words(architecture) - words
        return len(lacking), len(extra), not is_owners, not is_default

    best = min(map(rank, names))
    closest = [name for name in names if rank(name) == best]
    return f"timm's closest is model.backbone={' or '.join(closest[:3])}."


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", name.lower()))
