"""A sweep's space, as either a grid or a function for Optuna."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import optuna
from optuna.trial import BaseTrial, FixedTrial
from ray.tune.search.sample import Domain

from raysweep.config import Overrides
from raysweep.errors import InputError
from raysweep.search.ranges import as_range, flattened, is_grid
from raysweep.settings import plain

optuna.logging.set_verbosity(optuna.logging.ERROR)

LARGEST_GRID = 20_000  # trials, each of which is planned and checked before any starts


@dataclass(frozen=True)
class Grid:
    cells: list[Overrides]
    constants: list[Overrides]  # for each cell, the part that its grid does not vary


@dataclass(frozen=True)
class Search:
    function: Callable[[BaseTrial], Overrides | None]
    # Points that between them touch every bound and choice, where those are known beforehand.
    extremes: Sequence[Overrides] = ()
    constants: Overrides = field(default_factory=dict)

    def draw(self, trial: BaseTrial) -> Overrides:
        """The settings that a function returns, or if it returns none, those that it suggests."""
        try:
            returned = self.function(trial)
        except Exception as error:
            raise InputError(
                f"The sweep's space failed: {type(error).__name__}: {error}"
            ) from error
        if not isinstance(returned, Mapping | None):
            raise InputError(f"The sweep's space must return a dict of settings, not {returned!r}.")
        suggested = {
            key: value
            for key, value in trial.params.items()
            if "." in key or key in ("seed", "workers")
        }
        return {**suggested, **returned} if returned else dict(trial.params)

    def at(self, params: Mapping[str, Any]) -> tuple[dict[str, Any], Overrides]:
        """The parameters that the space uses of `params`, and the settings that they give."""
        trial = FixedTrial(dict(params))
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*out of the range")
            overrides = self.draw(trial)
        return dict(trial.params), overrides

    def random_points(self, count: int, seed: int) -> Iterator[dict[str, Any]]:
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        for _ in range(count):
            self.draw(trial := study.ask())
            yield trial.params


def interpret(space: Any, pins: Overrides, seeds: int = 1) -> Grid | Search:
    """`space` without the keys that the user has pinned."""
    if callable(space):
        return Search(space)
    parts = [space] if isinstance(space, Mapping) else space
    if not isinstance(parts, Sequence) or not all(isinstance(part, Mapping) for part in parts):
        raise InputError("A space is a dict of settings, a list of such grids, or a function.")
    parts = [dict(flattened(part)) for part in parts]
    sampled = {key for part in parts for key, value in part.items() if isinstance(value, Domain)}
    if sampled and (len(parts) > 1 or any(map(is_grid, parts[0].values()))):
        raise InputError(
            f"The space samples {sampled.pop()} and also has a grid. "
            "Use tune.choice in place of tune.grid_search, or make every key a grid."
        )
    # A pin chooses among grids that are each for one value of it, such as one for each dataset.
    for key, pin in pins.items():
        if all(key in part and not is_grid(part[key]) for part in parts):
            parts = [part for part in parts if _is_same(part[key], pin)] or parts
    parts = [{key: value for key, value in part.items() if key not in pins} for part in parts]
    if sampled.difference(pins):
        return _search(parts[0])
    if (points := sum(map(_size, parts))) * seeds > LARGEST_GRID:
        raise InputError(
            f"The grid has {points:,} points, and so {points * seeds:,} trials with its seeds. "
            f"The limit is {LARGEST_GRID:,}. To sample it, use tune.choice for tune.grid_search."
        )
    cells = [(cell, part) for part in parts for cell in _cells(part)]
    constants: list[Overrides] = [
        {k: v for k, v in part.items() if not is_grid(v)} for _, part in cells
    ]
    return Grid([cell for cell, _ in cells], constants)


def _is_same(value: object, pin: object) -> bool:
    spellings = {str(plain(own)).strip().lower() for own in (value, pin)}
    with suppress(ValueError):  # pins are text, so 0.10 must match 0.1
        spellings = {str(float(text)) for text in spellings}
    return len(spellings) == 1


def _cells(grid: Overrides) -> list[Overrides]:
    axes: Any = {key: v["grid_search"] if is_grid(v) else [v] for key, v in dict(grid).items()}  # type: ignore[index]
    if empty := [key for key, values in axes.items() if not len(values)]:
        raise InputError(f"The grid for {empty[0]} has no values.")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _size(grid: Mapping[str, Any]) -> int:
    return math.prod(len(axis["grid_search"]) for axis in grid.values() if is_grid(axis))


def _search(space: Overrides) -> Search:
    constants = {key: value for key, value in space.items() if not isinstance(value, Domain)}
    ranges = {key: as_range(key, v) for key, v in space.items() if isinstance(v, Domain)}

    def suggest_all(trial: BaseTrial) -> Overrides:
        return {key: own.suggest(trial) for key, own in ranges.items()} | constants

    first = {key: own.ends[0] for key, own in ranges.items()}
    extremes = [first | {key: value} for key, own in ranges.items() for value in own.ends]
    return Search(suggest_all, extremes, constants)
