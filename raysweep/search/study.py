"""Optuna's side of a search: TPE suggests and ASHA prunes.

Everything arrives here as a list of the objectives' values, so no other metric can.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.trial import TrialState

from raysweep.search.space import Search

# With fewer trials than this to compare with, ASHA would keep only the very best.
UNPRUNED_AT_FIRST = 4
RANDOM_DRAWS_BEFORE_GIVING_UP = 500


@dataclass
class Suggestion:
    trial: optuna.Trial
    rivals: list[optuna.Trial]  # its entry in each objective's pruning study
    protected: bool
    percent: int = 0


class Study:
    def __init__(
        self, space: Search, objectives: int, seed: int, prune_after: float | None
    ) -> None:
        self._space, self._seed = space, seed
        sampler = optuna.samplers.TPESampler(seed=seed)
        self._study = optuna.create_study(directions=["maximize"] * objectives, sampler=sampler)
        # Optuna prunes for one objective only, so each has a study that just compares curves.
        self._judges = []
        if prune_after is not None:
            pruner = optuna.pruners.SuccessiveHalvingPruner(round(100 * prune_after), 2)
            self._judges = [
                optuna.create_study(direction="maximize", pruner=pruner) for _ in range(objectives)
            ]
        self._count = 0

    def suggest(self, is_new: Callable[[Mapping[str, Any]], bool]) -> Suggestion | None:
        """A point that `is_new` accepts, or None if the space seems to have no more."""
        self._space.draw(trial := self._study.ask())
        if is_new(trial.params):
            return self._open(trial, protected=False)
        # TPE repeats itself in discrete spaces. It ignores failed trials, so this leaves no trace.
        self._study.tell(trial, state=TrialState.FAIL)
        points = self._space.random_points(RANDOM_DRAWS_BEFORE_GIVING_UP, self._seed + self._count)
        point = next(filter(is_new, points), None)
        return None if point is None else self.insist(point, protected=False)

    def insist(self, params: Mapping[str, Any], protected: bool) -> Suggestion:
        self._study.enqueue_trial(dict(params))
        self._space.draw(trial := self._study.ask())
        return self._open(trial, protected)

    def should_prune(self, suggestion: Suggestion, done: float, values: Sequence[float]) -> bool:
        """After the share `done` of its schedule, whether it trails on every objective.

        `values` are what it would be ranked by if it ended now.
        """
        percent = int(round(100 * done, 6))
        if percent <= suggestion.percent:  # a resumed trial reports its earlier epochs again
            return False
        suggestion.percent, verdicts = percent, []
        for rival, value in zip(suggestion.rivals, values, strict=False):
            rival.report(value, percent)
            verdicts.append(rival.should_prune())
        return bool(verdicts) and all(verdicts) and done < 1 and not suggestion.protected

    def tell(self, suggestion: Suggestion, values: Sequence[float] | None) -> None:
        """`values` is None for a trial that was pruned or diverged. Both count as poor."""
        state = TrialState.PRUNED if values is None else TrialState.COMPLETE
        self._study.tell(suggestion.trial, values, state)

    def forget(self, suggestion: Suggestion) -> None:
        """For a failure, which says nothing about the settings."""
        self._study.tell(suggestion.trial, state=TrialState.FAIL)

    def _open(self, trial: optuna.Trial, protected: bool) -> Suggestion:
        self._count += 1
        rivals = [judge.ask() for judge in self._judges]
        return Suggestion(trial, rivals, protected or self._count <= UNPRUNED_AT_FIRST)
