"""A sweep's results as ranked rows, computed from its record alone."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from raysweep.leaderboard.selection import Objectives, best_first, fronts, signed
from raysweep.settings import Value
from raysweep.store.records import Entry, SweepRecord


@dataclass(frozen=True)
class Statistic:
    mean: float
    std: float | None  # the sample standard deviation, if there are several seeds

    @classmethod
    def of(cls, values: Sequence[float]) -> "Statistic":
        mean, count = fmean(values), len(values)
        squares = sum((value - mean) ** 2 for value in values)
        return cls(mean, math.sqrt(squares / (count - 1)) if count > 1 else None)


@dataclass
class Row:
    """One configuration, over its seeds and targets."""

    role: str
    config: dict[str, Value]
    entries: list[Entry]
    rank: int | None = None
    pareto: bool = False
    # For each metric and seed, the mean over targets. Only seeds that finished every target count.
    by_seed: dict[str, dict[int, float]] = field(init=False)
    metrics: dict[str, Statistic] = field(init=False)

    def __post_init__(self) -> None:
        unfinished = {entry.seed for entry in self.entries if entry.status != "finished"}
        values: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for entry in self.entries:
            if entry.seed not in unfinished:
                for name, value in entry.metrics.items():
                    values[name][entry.seed].append(value)
        self.by_seed = {
            name: {seed: sum(targets) / len(targets) for seed, targets in seeds.items()}
            for name, seeds in values.items()
        }
        self.metrics = {
            name: Statistic.of([*seeds.values()]) for name, seeds in self.by_seed.items()
        }

    @property
    def seeds(self) -> list[int]:
        return sorted(next(iter(self.by_seed.values()), {}))

    @property
    def status(self) -> str:
        statuses = {entry.status for entry in self.entries}
        return statuses.pop() if len(statuses) == 1 else "partial"

    def point(self, objectives: Objectives) -> list[float]:
        return signed({name: self.metrics[name].mean for name in objectives}, objectives)


@dataclass
class Leaderboard:
    sweep: SweepRecord
    rows: list[Row]

    @classmethod
    def of(cls, sweep: SweepRecord) -> "Leaderboard":
        searches = any(entry.role == "search" for entry in sweep.entries)
        rows: list[Row] = []
        for entries in _grouped(sweep.entries, lambda e: tuple(map(e.settings.get, sweep.per))):
            compared = [entry for entry in entries if entry.role != "search"]
            folds = _grouped(entries, lambda entry: entry.target)
            if len(folds) > 1:
                rows += _selected_per_target(compared, sweep, len(folds))
            if len(folds) > 1 and searches:
                rows += _rows(entry for entry in compared if entry.role == "baseline")
                for fold in folds:
                    own = [
                        replace(e, settings={"data.target": e.target, **e.settings}) for e in fold
                    ]
                    rows += _section(own, sweep.objectives)
            else:
                rows += _section(entries, sweep.objectives)
        return cls(sweep, rows)


def _section(entries: Sequence[Entry], objectives: Objectives) -> list[Row]:
    """A search's own scores are lucky ones, so only its finalists' fresh seeds are ranked."""
    compared = _rows(entry for entry in entries if entry.role != "search")
    searched = _rows(entry for entry in entries if entry.role == "search")
    return _ranked(compared, objectives) + _ordered(searched, objectives)


def _selected_per_target(entries: Sequence[Entry], sweep: SweepRecord, targets: int) -> list[Row]:
    """One row of each target's best candidate by that fold's own validation data.

    A mean over folds cannot choose fairly, because each target is a source in the other folds.
    """
    candidates = [entry for entry in entries if entry.role != "baseline"]
    folds = _grouped(candidates, lambda entry: entry.target)
    best = [_ordered(_rows(fold), sweep.objectives)[0] for fold in folds]
    if not sweep.objectives or len(best) < targets or any(row.status != "finished" for row in best):
        return []
    agreed = {k: v for k, v in best[0].config.items() if all(r.config.get(k) == v for r in best)}
    return [Row("selected", agreed, [entry for row in best for entry in row.entries])]


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], Hashable]) -> list[list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return list(groups.values())


def _rows(entries: Iterable[Entry]) -> list[Row]:
    groups = _grouped(entries, lambda entry: (entry.role, tuple(entry.settings.items())))
    return [Row(group[0].role, group[0].settings, group) for group in groups]


def _ordered(rows: Sequence[Row], objectives: Objectives) -> list[Row]:
    """Finished rows from best to worst, then the rest."""
    finished = [row for row in rows if row.status == "finished"]
    order = best_first([row.point(objectives) for row in finished])
    return [finished[n] for n in order] + [row for row in rows if row.status != "finished"]


def _ranked(rows: Sequence[Row], objectives: Objectives) -> list[Row]:
    if not objectives:
        return list(rows)
    rows = _ordered(rows, objectives)
    finished = [row for row in rows if row.status == "finished"]
    for rank, row in enumerate(finished, 1):
        row.rank = rank
    if len(objectives) > 1:
        for row, front in zip(
            finished, fronts([r.point(objectives) for r in finished]), strict=True
        ):
            row.pareto = front == 0
    return rows


def describe(settings: Mapping[str, Value]) -> str:
    return " ".join(f"{key}={short(value)}" for key, value in settings.items())


def short(value: Value) -> str:
    return f"{value:.4g}" if isinstance(value, float) else "none" if value is None else str(value)


def run_name(entry: Entry) -> str:
    # Without their sections, names fit MLflow's narrow column.
    brief = {key.rpartition(".")[2]: value for key, value in entry.settings.items()}
    settings = describe(brief if len(brief) == len(entry.settings) else entry.settings)
    settings = "baseline" if entry.role == "baseline" else settings
    parts = [settings, entry.target and f"target {entry.target}", f"seed {entry.seed}"]
    return ", ".join(filter(None, parts))
