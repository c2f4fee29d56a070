"""Sweeps over self-supervised tasks for domain generalization and OOD detection."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raysweep import recipes
    from raysweep.api.results import load
    from raysweep.api.single import run_trial
    from raysweep.api.sweep import Sweep
    from raysweep.config import Config
    from raysweep.evaluation.scores import OodScore
    from raysweep.models import register_backbone
    from raysweep.objectives import Objective
    from raysweep.tasks import Task

__all__ = [
    "Config",
    "Objective",
    "OodScore",
    "Sweep",
    "Task",
    "load",
    "recipes",
    "register_backbone",
    "run_trial",
]

# ONNX Runtime reads this as it is imported, and nothing else stops it from storing a device id.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use: torch and Ray take seconds, and `leaderboard` needs neither.
_HOMES = {
    "Config": "raysweep.config",
    "Objective": "raysweep.objectives",
    "OodScore": "raysweep.evaluation.scores",
    "Sweep": "raysweep.api.sweep",
    "Task": "raysweep.config",  # which defines our objectives too, so that their names are taken
    "load": "raysweep.api.results",
    "register_backbone": "raysweep.models",
    "run_trial": "raysweep.api.single",
}


def __getattr__(name: str) -> Any:
    if name == "recipes":
        return import_module("raysweep.recipes")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'raysweep' has no attribute {name!r}")
