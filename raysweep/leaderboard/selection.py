"""Putting candidates in order. Only validation figures get in here."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import partial
from operator import ge
from typing import Literal

Objectives = Mapping[str, int]  # metric to +1 if higher is better, or -1
Direction = Literal["maximize", "minimize"]  # as Optuna names it


def signed(metrics: Mapping[str, float], objectives: Objectives) -> list[float]:
    """The objectives' values, turned so that higher is better. Nothing else leaves `metrics`."""
    return [sign * metrics[name] for name, sign in objectives.items()]


def directions(objectives: Objectives) -> list[Direction]:
    return ["maximize" if sign > 0 else "minimize" for sign in objectives.values()]


def kept_figures(
    curves: Mapping[str, Sequence[float]], objectives: Objectives, epochs: int, keep: str
) -> dict[str, float]:
    """The objectives at the epoch that `train.keep` would keep, were `epochs` the last."""
    kept = epochs - 1
    if keep == "best":
        kept = max(range(epochs), key=curves["val/accuracy"].__getitem__)
    return {name: curves[name][kept] for name in objectives}


def fronts(points: Sequence[Sequence[float]]) -> list[int]:
    """Each point's Pareto front: 0 if no other beats it, 1 if only those of front 0 do, …"""
    layers: list[list[Sequence[float]]] = []
    numbers = [0] * len(points)
    # In descending order, whatever beats a point comes before it.
    for n in sorted(range(len(points)), key=lambda n: list(points[n]), reverse=True):
        numbers[n] = bisect_left(layers, True, key=partial(_is_unbeaten, points[n]))
        if numbers[n] == len(layers):
            layers.append([])
        layers[numbers[n]].append(points[n])
    return numbers


def best_first(points: Sequence[Sequence[float]]) -> list[int]:
    """Positions by Pareto front, then by the objectives' sum. Ties keep their order."""
    several = bool(points) and len(points[0]) > 1
    layers = fronts(points) if several else [0] * len(points)
    return sorted(range(len(points)), key=lambda n: (layers[n], -sum(points[n])))


def _is_unbeaten(point: Sequence[float], layer: list[Sequence[float]]) -> bool:
    # With two objectives, a layer's latest point is its best on the second.
    rivals = layer[-1:] if len(point) == 2 else reversed(layer)
    return not any(other != point and all(map(ge, other, point)) for other in rivals)
