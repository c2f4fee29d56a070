"""Putting candidates in order. Only validation figures get in here."""

from collections.abc import Mapping, Sequence

Objectives = Mapping[str, int]  # metric to +1 if higher is better, or -1


def signed(metrics: Mapping[str, float], objectives: Objectives) -> list[float]:
    """The objectives' values, turned so that higher is better. Nothing else leaves `metrics`."""
    return [sign * metrics[name] for name, sign in objectives.items()]


def fronts(points: Sequence[Sequence[float]]) -> list[int]:
    """Each point's Pareto front: 0 if no other beats it, 1 if only those of front 0 do, …"""
    layers: dict[int, int] = {}
    # In descending order, whatever beats a point comes before it.
    for n in sorted(range(len(points)), key=lambda n: list(points[n]), reverse=True):
        beaten_by = (layer for m, layer in layers.items() if _beats(points[m], points[n]))
        layers[n] = max(beaten_by, default=-1) + 1
    return [layers[n] for n in range(len(points))]


def best_first(points: Sequence[Sequence[float]]) -> list[int]:
    """Positions by Pareto front, then by the objectives' sum. Ties keep their order."""
    several = bool(points) and len(points[0]) > 1
    layers = fronts(points) if several else [0] * len(points)
    return sorted(range(len(points)), key=lambda n: (layers[n], -sum(points[n])))


def _beats(a: Sequence[float], b: Sequence[float]) -> bool:
    return a != b and all(x >= y for x, y in zip(a, b, strict=True))
