"""A sweep's results as ranked rows, computed from its record alone."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from raysweep.leaderboard.selection import Objectives, best_first, fronts, signed
from raysweep.settings import Value
from raysweep.store.records import Entry, SweepRecord

# A row that differs from the baseline in one of these is another method.
METHOD = ("train.objective", "train.tasks", "pretrain.tasks", "pretrain.recipe")


class Statistic(NamedTuple):
    mean: float
    std: float | None  # the sample standard deviation, if there are several seeds

    @classmethod
    def of(cls, values: Sequence[float]) -> "Statistic":
        if (count := len(values)) == 1:
            return cls(values[0], None)
        mean = math.fsum(values) / count
        return cls(mean, math.dist(values, [mean] * count) / math.sqrt(count - 1))


@dataclass
class Row:
    """One configuration, over its seeds and targets."""

    role: str
    config: dict[str, Value]
    entries: list[Entry]
    rank: int | None = None
    pareto: bool = False

    @cached_property
    def by_seed(self) -> dict[str, dict[int, float]]:
        """Each metric's mean over targets, for the seeds that have finished every target."""
        values: dict[str, dict[int, float]] = defaultdict(dict)
        for entries in _grouped(self.entries, lambda entry: entry.seed):
            if all(entry.status == "finished" for entry in entries):
                for name, mean in _means([entry.metrics for entry in entries]).items():
                    values[name][entries[0].seed] = mean
        return dict(values)

    @cached_property
    def metrics(self) -> dict[str, Statistic]:
        return {name: Statistic.of([*seeds.values()]) for name, seeds in self.by_seed.items()}

    @property
    def seeds(self) -> list[int]:
        return sorted(next(iter(self.by_seed.values()), {}))

    @cached_property
    def status(self) -> str:
        statuses = {entry.status for entry in self.entries}
        return statuses.pop() if len(statuses) == 1 else "partial"

    def point(self, objectives: Objectives) -> list[float]:
        return signed({name: self.metrics[name].mean for name in objectives}, objectives)


@dataclass
class Section:
    """The rows that are compared with each other: all, unless the sweep has `per`."""

    sweep: SweepRecord
    entries: list[Entry]

    @property
    def shared(self) -> dict[str, Value]:
        return {key: self.entries[0].settings.get(key) for key in self.sweep.per}

    @cached_property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(entry.target for entry in self.entries))

    @property
    def is_ranked_by_target(self) -> bool:
        """Each target's search has its own finalists, so no row spans them."""
        return len(self.targets) > 1 and any(entry.role == "search" for entry in self.entries)

    @cached_property
    def rows(self) -> list[Row]:
        rows = list(filter(None, [self._selected]))
        if not self.is_ranked_by_target:
            return rows + _ranking(self.entries, self.sweep.objectives)
        rows += _rows(entry for entry in self.entries if entry.role == "baseline")
        return rows + [row for target in self.targets for row in self.ranking(target)]

    def ranking(self, target: str) -> list[Row]:
        """One fold's rows, by its own validation data."""
        fold = (entry for entry in self.entries if entry.target == target)
        own = [replace(e, settings={"data.target": target, **e.settings}) for e in fold]
        return _ranking(own, self.sweep.objectives)

    @cached_property
    def controls(self) -> list[Entry]:
        """The baseline's trials, and those of rows that only tune it."""
        compared = [entry for entry in self.entries if entry.role != "search"]
        baselines = [entry for entry in compared if entry.role == "baseline"]
        if not baselines:
            return []
        config = baselines[0].config(self.sweep.config)
        defining = {key: config.get(key) for key in (*baselines[0].settings, *METHOD)}

        def matches(entry: Entry) -> bool:
            own = entry.config(self.sweep.config)
            return all(own.get(key) == value for key, value in defining.items())

        matching = [entry for entry in compared if entry.role == "baseline" or matches(entry)]
        # If every row matches, then it is the tuning that is being tested.
        return matching if len(matching) < len(compared) else baselines

    @cached_property
    def rivals(self) -> list[Entry]:
        controls = set(self.controls)
        return [e for e in self.entries if e.role != "search" and e not in controls]

    @cached_property
    def winner(self) -> Row | None:
        """The best settings other than the baseline's. With several targets, per target."""
        if len(self.targets) > 1:
            return self._selected
        rivals = set(self.rivals)
        return next((row for row in self.rows if row.rank and row.entries[0] in rivals), None)

    @cached_property
    def baseline(self) -> Row | None:
        """The best of the rows that match the baseline. With several targets, per target."""
        if not self.sweep.objectives:
            rows = _rows(entry for entry in self.entries if entry.role == "baseline")
            return next((row for row in rows if row.status == "finished"), None)
        return self._best_per_target("baseline", self.controls)

    @cached_property
    def _selected(self) -> Row | None:
        is_chosen = len(self.targets) > 1 and self.sweep.objectives
        return self._best_per_target("selected", self.rivals) if is_chosen else None

    def _best_per_target(self, role: str, entries: Sequence[Entry]) -> Row | None:
        """One row of each target's best by that fold's own validation data.

        A mean over folds cannot choose fairly, because each target is a source in the other folds.
        """
        folds = _grouped(entries, lambda entry: entry.target)
        best = [_ordered(_rows(fold), self.sweep.objectives)[0] for fold in folds]
        if len(best) < len(self.targets) or any(row.status != "finished" for row in best):
            return None
        first = best[0].config
        agreed = {k: v for k, v in first.items() if all(row.config.get(k) == v for row in best)}
        return Row(role, agreed, [entry for row in best for entry in row.entries])

    def pair(self) -> tuple[Row | None, Row | None]:
        """The two rows to draw: the winner or else the first that finished, and the baseline."""
        others = (row for row in self.rows if row.status == "finished" and row.role != "baseline")
        return self.winner or next(others, None), self.baseline


@dataclass
class Leaderboard:
    sweep: SweepRecord
    sections: list[Section]

    @classmethod
    def of(cls, sweep: SweepRecord) -> "Leaderboard":
        groups = _grouped(sweep.entries, lambda entry: tuple(map(entry.settings.get, sweep.per)))
        return cls(sweep, [Section(sweep, entries) for entries in groups])

    @cached_property
    def rows(self) -> list[Row]:
        return [row for section in self.sections for row in section.rows]


def _ranking(entries: Sequence[Entry], objectives: Objectives) -> list[Row]:
    """A search's own scores are lucky ones, so only its finalists' fresh seeds are ranked."""
    compared = _rows(entry for entry in entries if entry.role != "search")
    searched = _rows(entry for entry in entries if entry.role == "search")
    return _ranked(compared, objectives) + _ordered(searched, objectives)


def _means(metrics: Sequence[dict[str, float]]) -> dict[str, float]:
    """Of each name, over those that have it."""
    if len(metrics) == 1:
        return metrics[0]
    names = dict.fromkeys(name for own in metrics for name in own)
    return {name: fmean([own[name] for own in metrics if name in own]) for name in names}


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


def settings_name(settings: Mapping[str, Value]) -> str:
    """Without their sections where that is unambiguous, to fit a legend or MLflow's column."""
    brief = {key.rpartition(".")[2]: value for key, value in settings.items()}
    return describe(brief if len(brief) == len(settings) else settings)


def run_name(entry: Entry) -> str:
    settings = "baseline" if entry.role == "baseline" else settings_name(entry.settings)
    parts = [settings, entry.target and f"target {entry.target}", f"seed {entry.seed}"]
    return ", ".join(filter(None, parts))
