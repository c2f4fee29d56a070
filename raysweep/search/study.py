"""Optuna's side of a search: a sampler suggests and a pruner stops. By default, TPE and ASHA.

Everything arrives here as a list of the objectives' values, so no other metric can.
"""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.pruners import BasePruner, SuccessiveHalvingPruner
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import TrialState

from raysweep.leaderboard.selection import Direction
from raysweep.search.space import Search

# With fewer trials than this to compare with, ASHA would keep only the very best.
UNPRUNED_AT_FIRST = 4
RANDOM_DRAWS_BEFORE_GIVING_UP = 500
REPEATS_BEFORE_GIVING_UP = 50

IsNew = Callable[[Mapping[str, Any]], bool]


@dataclass
class Suggestion:
    trial: optuna.Trial
    pruning_trials: list[optuna.Trial]  # one in each objective's pruning study
    protected: bool
    step: int = 0  # the last that was reported


class Study:
    def __init__(
        self,
        space: Search,
        directions: Sequence[Direction],
        seed: int,
        prune_after: float | None,
        sampler: BaseSampler | None = None,
        pruner: BasePruner | None = None,
    ) -> None:
        self._space, self._seed, self._count = space, seed, 0
        self._has_own_sampler, self._has_own_pruner = bool(sampler), bool(pruner)
        # A copy, because samplers have state and each target has its own study.
        sampler = copy.deepcopy(sampler) or TPESampler(seed=seed)
        self._study = optuna.create_study(directions=directions, sampler=sampler)
        # A sampler that has tried every point calls this, which only `optimize` would allow.
        self._study.stop = lambda: None  # type: ignore[method-assign]
        if prune_after is not None:
            pruner = pruner or SuccessiveHalvingPruner(round(100 * prune_after), 2)
        # Optuna prunes for one objective only, so each has a study that just compares curves.
        self._pruning_studies = [
            optuna.create_study(study_name="pruning", direction=way, pruner=copy.deepcopy(pruner))
            for way in directions
            if pruner
        ]

    def suggest(self, is_new: IsNew) -> Suggestion | None:
        """A point that `is_new` accepts, or None if the space seems to have no more."""
        # After a restart, a seeded sampler first goes through its earlier points again.
        tries = self._count + REPEATS_BEFORE_GIVING_UP if self._has_own_sampler else 1
        for _ in range(tries):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*re-evaluating a configuration")
                self._space.draw(trial := self._study.ask())
            if is_new(trial.params):
                return self._open(trial, protected=False)
            self._study.tell(trial, state=TrialState.FAIL)  # which samplers learn nothing from
        if self._has_own_sampler:
            return None
        # TPE repeats itself in discrete spaces.
        points = self._space.random_points(RANDOM_DRAWS_BEFORE_GIVING_UP, self._seed + self._count)
        point = next(filter(is_new, points), None)
        return None if point is None else self.enqueue(point, protected=False)

    def enqueue(self, params: Mapping[str, Any], protected: bool) -> Suggestion:
        self._study.enqueue_trial(dict(params))
        self._space.draw(trial := self._study.ask())
        return self._open(trial, protected)

    def should_prune(
        self, suggestion: Suggestion, epoch: int, epochs: int, values: Sequence[float]
    ) -> bool:
        """Whether it trails on every objective. `values` would rank it, if it ended now."""
        # Our own rule counts in percent, so that schedules of any length can be compared.
        step = epoch if self._has_own_pruner else int(round(100 * epoch / epochs, 6))
        if step <= suggestion.step:  # a resumed trial reports its earlier epochs again
            return False
        suggestion.step, verdicts = step, []
        for trial, value in zip(suggestion.pruning_trials, values, strict=False):
            trial.report(value, step)
            verdicts.append(trial.should_prune())
        return bool(verdicts) and all(verdicts) and epoch < epochs and not suggestion.protected

    def tell(self, suggestion: Suggestion, state: TrialState, values: Sequence[float] = ()) -> None:
        self._study.tell(suggestion.trial, values or None, state)
        for number, trial in enumerate(suggestion.pruning_trials):
            trial.study.tell(trial, values[number] if values else None, state)

    def _open(self, trial: optuna.Trial, protected: bool) -> Suggestion:
        self._count += 1
        is_early = not self._has_own_pruner and self._count <= UNPRUNED_AT_FIRST
        pruning_trials = [study.ask() for study in self._pruning_studies]
        return Suggestion(trial, pruning_trials, protected or is_early)
