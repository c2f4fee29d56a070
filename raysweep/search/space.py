"""A sweep's space, as either a grid or a function for Optuna."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import BaseTrial, FixedTrial
from ray.tune.search.optuna import OptunaSearch
from ray.tune.search.sample import Domain

from raysweep.config import Overrides
from raysweep.errors import InputError
from raysweep.settings import plain

optuna.logging.set_verbosity(optuna.logging.ERROR)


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


def interpret(space: Any, pins: Overrides) -> Grid | Search:
    """`space` without the keys that the user has pinned."""
    if callable(space):
        return Search(space)
    parts = [space] if isinstance(space, Mapping) else space
    if not isinstance(parts, Sequence) or not all(isinstance(part, Mapping) for part in parts):
        raise InputError("A space is a dict of settings, a list of such grids, or a function.")
    sampled = {key for part in parts for key, value in part.items() if isinstance(value, Domain)}
    if sampled and (len(parts) > 1 or any(map(_is_axis, parts[0].values()))):
        raise InputError(
            f"The space samples {sampled.pop()} and also has a grid. "
            "Use tune.choice in place of tune.grid_search, or make every key a grid."
        )
    # A pin chooses among grids that are each for one value of it, such as one for each dataset.
    for key, pin in pins.items():
        if all(key in part and not _is_axis(part[key]) for part in parts):
            parts = [part for part in parts if _is_same(part[key], pin)] or parts
    parts = [{key: value for key, value in part.items() if key not in pins} for part in parts]
    if sampled.difference(pins):
        return _search(parts[0])
    cells = [(cell, part) for part in parts for cell in _cells(part)]
    constants: list[Overrides] = [
        {k: v for k, v in part.items() if not _is_axis(v)} for _, part in cells
    ]
    return Grid([cell for cell, _ in cells], constants)


def _is_axis(value: object) -> bool:
    return isinstance(value, Mapping) and "grid_search" in value


def _is_same(value: object, pin: object) -> bool:
    spellings = {str(plain(own)).strip().lower() for own in (value, pin)}
    with suppress(ValueError):  # pins are text, so 0.10 must match 0.1
        spellings = {str(float(text)) for text in spellings}
    return len(spellings) == 1


def _cells(grid: Overrides) -> list[Overrides]:
    axes: Any = {key: v["grid_search"] if _is_axis(v) else [v] for key, v in dict(grid).items()}  # type: ignore[index]
    if empty := [key for key, values in axes.items() if not len(values)]:
        raise InputError(f"The grid for {empty[0]} has no values.")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _search(space: Overrides) -> Search:
    constants = {key: value for key, value in space.items() if not isinstance(value, Domain)}
    distributions = {
        key: _distribution(key, v) for key, v in space.items() if isinstance(v, Domain)
    }

    def suggest_all(trial: BaseTrial) -> Overrides:
        return {key: _suggest(trial, key, kind) for key, kind in distributions.items()} | constants

    ends: dict[str, Any] = {key: _ends(kind) for key, kind in distributions.items()}
    first = {key: values[0] for key, values in ends.items()}
    extremes = [first | {key: value} for key, values in ends.items() for value in values]
    return Search(suggest_all, extremes, constants)


def _distribution(key: str, domain: Any) -> BaseDistribution:
    if hasattr(domain, "categories"):  # Optuna's choices must be plain values
        return CategoricalDistribution([plain(choice) for choice in domain.categories])
    try:
        return OptunaSearch.convert_search_space({key: domain})[key]
    except ValueError as error:
        raise InputError(f"Optuna cannot search {key} this way: {error}") from None


def _ends(kind: Any) -> Sequence[Any]:
    return kind.choices if isinstance(kind, CategoricalDistribution) else (kind.low, kind.high)


def _suggest(trial: BaseTrial, key: str, kind: Any) -> object:
    if isinstance(kind, CategoricalDistribution):
        return trial.suggest_categorical(key, kind.choices)
    suggest = trial.suggest_float if isinstance(kind, FloatDistribution) else trial.suggest_int
    return suggest(key, kind.low, kind.high, step=kind.step, log=kind.log)
