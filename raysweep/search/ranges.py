"""Ray Tune's primitives as Optuna's suggestions, with the values that Tune itself would give."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from optuna.trial import BaseTrial
from ray.tune.search.sample import (
    Categorical,
    Domain,
    Float,
    Integer,
    LogUniform,
    Quantized,
    Uniform,
)

from raysweep.errors import InputError
from raysweep.settings import plain


class Range(NamedTuple):
    suggest: Callable[[BaseTrial], object]
    ends: Sequence[Any]  # Optuna's parameter at each bound or choice


def as_range(key: str, domain: Domain) -> Range:
    if isinstance(domain, Categorical):
        if not len(domain.categories):
            raise InputError(f"The choice for {key} has no values.")
        choices = [plain(choice) for choice in domain.categories]  # as Optuna needs them
        return Range(lambda trial: trial.suggest_categorical(key, choices), choices)

    sampler, step = domain.get_sampler(), None
    if isinstance(sampler, Quantized):
        sampler, step = sampler.get_sampler(), sampler.q
    if isinstance(domain, Integer) and isinstance(sampler, Uniform | LogUniform):
        return _integers(key, domain, step or 1, isinstance(sampler, LogUniform))
    if isinstance(domain, Float) and isinstance(sampler, Uniform | LogUniform):
        return _numbers(key, domain.lower, domain.upper, step, isinstance(sampler, LogUniform))
    raise InputError(
        f"Optuna cannot search {key} with tune.randn or tune.sample_from. "
        "Use a bounded range, or a function as the space."
    )


def _integers(key: str, domain: Integer, step: int, log: bool) -> Range:
    # Tune leaves the upper bound out, except with a step above 1.
    upper = domain.upper - 1 if step == 1 else domain.upper
    low, high = math.ceil(domain.lower / step) * step, math.floor(upper / step) * step
    if log and step > 1:
        return _numbers(key, low, high, step, log)
    _check_bounds(key, low, high)
    return Range(lambda trial: trial.suggest_int(key, low, high, step=step, log=log), (low, high))


def _numbers(key: str, low: float, high: float, step: float | None, log: bool) -> Range:
    _check_bounds(key, low, high)

    def suggest(trial: BaseTrial) -> float:
        if log and step:  # Optuna has no steps on a log scale
            return round(trial.suggest_float(key, low, high, log=True) / step) * step
        return trial.suggest_float(key, low, high, step=step, log=log)

    return Range(suggest, (low, high))


def _check_bounds(key: str, low: float, high: float) -> None:
    if not -math.inf < low <= high < math.inf:
        raise InputError(f"The range for {key} is empty or has no end.")


def is_grid(value: object) -> bool:
    return isinstance(value, Mapping) and "grid_search" in value


def flattened(space: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Tune's nested dicts as dotted keys. Primitives inside other values are refused."""
    for name, value in space.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and not is_grid(value):
            yield from flattened(value, f"{key}.")
            continue
        if is_grid(value):
            inner = value["grid_search"]
            if not isinstance(inner, Sequence):  # an array or a generator
                value = {"grid_search": (inner := list(inner))}
        else:
            inner = value.categories if isinstance(value, Categorical) else value
        if not isinstance(inner, Domain) and _holds_primitive(inner):
            raise InputError(
                f"{key} has one of Tune's primitives inside another value. "
                "List its values, or use a function as the space."
            )
        yield key, value


def _holds_primitive(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_primitive, value))
    return isinstance(value, Domain) or is_grid(value)
