"""The papers' protocols. A recipe only chooses settings, and any of them can be changed."""

from collections.abc import Callable

from raysweep.config import Config
from raysweep.recipes.lorot import lorot_ood

__all__ = ["RECIPES", "lorot_ood"]

RECIPES: dict[str, Callable[[], Config]] = {recipe.__name__: recipe for recipe in (lorot_ood,)}
