"""The papers' protocols. A recipe only chooses settings, and any of them can be changed."""

from collections.abc import Callable

from raysweep.config import Config
from raysweep.recipes.finetune import finetune
from raysweep.recipes.generalization import (
    PRETEXT_TASKS,
    PRETRAININGS,
    pacs,
    pacs_irm,
    pretext,
    vlcs,
)
from raysweep.recipes.lorot import lorot_ood

__all__ = [
    "PRETEXT_TASKS",
    "PRETRAININGS",
    "RECIPES",
    "finetune",
    "lorot_ood",
    "pacs",
    "pacs_irm",
    "pretext",
    "vlcs",
]

RECIPES: dict[str, Callable[[], Config]] = {
    recipe.__name__: recipe for recipe in (finetune, lorot_ood, pacs, pacs_irm, pretext, vlcs)
}
