"""The user's classes and functions as they are now. In a notebook they change between runs."""

import sys
from dataclasses import replace
from typing import Any, TypeVar

from raysweep.config import Config
from raysweep.errors import InputError
from raysweep.fingerprint import forget_fingerprints
from raysweep.tasks import LossTerm
from raysweep.training.stage import probe
from raysweep.usercode import is_loading_sweep_file, main_script

T = TypeVar("T")


def with_current_code(config: Config) -> Config:
    """With the user's script on record too, since restoring its trials may need that code."""
    if not isinstance(config, Config):
        raise InputError("Expected a recipe's result, such as recipes.lorot_ood().")
    if is_loading_sweep_file():
        raise InputError('Start sweeps and trials under `if __name__ == "__main__":`.')
    forget_fingerprints()
    probe.cache_clear()
    return replace(
        config,
        tasks={name: _rebuilt(task) for name, task in config.tasks.items()},
        model=replace(config.model, _function=_latest(config.model._function)),
        ood=replace(config.ood, _users=tuple(map(_latest, config.ood._users))),
        origin=config.origin or main_script(),
    )


def _latest(definition: T) -> T:
    """What its name stands for in its module now, after a cell has run again or a reload."""
    own: Any = definition
    module = sys.modules.get(getattr(own, "__module__", ""))
    latest = getattr(module, getattr(own, "__qualname__", ""), None)
    is_redefinition = type(latest) is type(own) and getattr(latest, "name", "") == getattr(
        own, "name", ""
    )
    return latest if is_redefinition else definition  # type: ignore[return-value]


def _rebuilt(task: LossTerm) -> LossTerm:
    """Of its latest class, with the settings that were changed from their defaults."""
    if (kind := _latest(type(task))) is type(task):
        return task
    defaults, fresh = type(task)().values(), kind()
    changed = {key: value for key, value in task.values().items() if value != defaults[key]}
    return fresh.changed(changed, f"{task.name}.")
