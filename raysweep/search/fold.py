"""The search for one target domain: suggestions on one seed, then finalists on fresh ones."""

from collections.abc import Iterator, Mapping, Sequence
from operator import mul
from typing import Any

from optuna.distributions import distribution_to_json

from raysweep.errors import InputError
from raysweep.hashing import derive_seed
from raysweep.leaderboard.selection import best_first, directions, kept_figures, signed
from raysweep.search.plan import Plan, Planned
from raysweep.search.space import Search
from raysweep.search.stored_studies import STATES
from raysweep.search.study import Study, Suggestion
from raysweep.store.records import Entry, TrialRecord
from raysweep.training.checkpoint import Curves
from raysweep.trial import Trial


class Fold:
    def __init__(self, plan: Plan, space: Search, target: str, earlier: Sequence[Entry]) -> None:
        self._plan, self._space, self.target = plan, space, target
        self._objectives = plan.sweep.objectives
        # A resumed search must not draw the same random points again.
        seed = derive_seed(plan.base.run.seed, target, len(earlier)) % 2**31
        sweep, ways = plan.sweep, directions(self._objectives)
        self._study = Study(space, ways, seed, plan.prune_after, sweep.sampler, sweep.pruner)
        self._earlier = earlier
        self._start = list(plan.start)
        self._entries: dict[str, Entry] = {}
        self._open: dict[Entry, Suggestion] = {}
        self.exhausted = False
        self.out_of_time = False
        self.concluded = False

    def __len__(self) -> int:
        return len(self._entries)

    def resume(self) -> Iterator[Planned]:
        """The earlier suggestions that the present space, settings and data still give."""
        for entry in self._earlier:
            try:
                same, trial = self._plan.searched(entry.params, self.target)
            except InputError:
                continue
            if (
                same.selection == entry.selection
                and trial.id not in self._entries
                and self._has_budget
            ):
                # With other test sets it is another trial, which needs only its evaluation.
                self._add(same, self._study.enqueue(same.params, same.params in self._start))
                if entry.status == "pruned":
                    self._take_over_pruning(entry, same, trial)
                yield same, trial

    def _add(self, entry: Entry, suggestion: Suggestion) -> None:
        self._entries[entry.trial], self._open[entry] = entry, suggestion
        distributions = suggestion.trial.distributions.items()
        entry.distributions = {name: distribution_to_json(own) for name, own in distributions}

    def _take_over_pruning(self, earlier: Entry, entry: Entry, trial: Trial) -> None:
        """Under another rule it stays pruned only if that rule would have pruned it too."""
        if earlier.pruning == entry.pruning:
            entry.status, entry.error, entry.history = "pruned", earlier.error, earlier.history
        elif record := self._plan.store.trial(earlier.trial):
            entry.error = self.replay(entry, record, trial)
            entry.status = "pruned" if entry.error else "waiting"

    def advance(self, slots: int, has_time: bool) -> list[Planned]:
        """More trials, if any can be chosen yet.

        No more than `slots` are open at once, so each suggestion learns from earlier results.
        """
        self.out_of_time = self.out_of_time or (self._has_budget and bool(self) and not has_time)
        if self._has_budget and not (self.exhausted or self.out_of_time):
            if len(self._open) >= slots:
                return []
            if suggestion := self._suggest():
                entry, trial = self._plan.searched(suggestion.trial.params, self.target)
                self._add(entry, suggestion)
                return [(entry, trial)]
            self.exhausted = True
        if self._open or self.concluded:
            return []
        self.concluded = True
        return self._finalists()

    def reason_to_prune(self, entry: Entry, curves: Curves, epoch: int, trial: Trial) -> str:
        """Why the trial should stop after `epoch`, or nothing if it should go on."""
        schedule = trial.stages[-1].schedule
        figures = kept_figures(curves, self._objectives, epoch, schedule.keep)
        entry.history.append(signed(figures, self._objectives))
        values = list(figures.values())
        if not self._study.should_prune(self._open[entry], epoch, schedule.epochs, values):
            return ""
        scores = " and ".join(f"{name} {value:.4g}" for name, value in figures.items())
        pruner = self._plan.sweep.pruner
        fault = f"too poor for {type(pruner).__name__}" if pruner else "not in the better half"
        return f"after epoch {epoch} of {schedule.epochs}, {scores} was {fault}"

    def replay(self, entry: Entry, record: TrialRecord, trial: Trial) -> str:
        """Show the pruner a trial that ran earlier. Returns the reason, if it would prune it."""
        if entry.status == "pruned":
            epochs = trial.stages[-1].schedule.epochs
            for epoch, point in enumerate(entry.history, 1):
                values = list(map(mul, point, self._objectives.values()))  # without their signs
                self._study.should_prune(self._open[entry], epoch, epochs, values)
            return entry.error
        for epoch in range(min(len(record.curves.get(name, ())) for name in self._objectives)):
            reason = self.reason_to_prune(entry, record.curves, epoch + 1, trial)
            if reason and record.status != "finished":
                return reason
        return ""

    def close(self, entry: Entry) -> None:
        suggestion = self._open.pop(entry)
        if entry.status != "pruned":
            entry.history = []  # the trial's own record has the curves
        values = [entry.metrics[name] for name in self._objectives if entry.status == "finished"]
        self._study.tell(suggestion, STATES[entry.status], values)

    @property
    def _has_budget(self) -> bool:
        return len(self) < self._plan.sweep.trials

    def _suggest(self) -> Suggestion | None:
        while self._start:
            if self._is_new(point := self._start.pop(0)):
                return self._study.enqueue(point, protected=True)
        return self._study.suggest(self._is_new)

    def _is_new(self, params: Mapping[str, Any]) -> bool:
        try:
            return self._plan.searched(params, self.target)[1].id not in self._entries
        except InputError:  # a rare combination that cannot work must not end a long sweep
            return False

    def _finalists(self) -> list[Planned]:
        finished = [entry for entry in self._entries.values() if entry.status == "finished"]
        order = best_first([signed(entry.metrics, self._objectives) for entry in finished])
        best = (finished[n] for n in order[: self._plan.sweep.finalists])
        return [
            planned
            for entry in best
            for planned in self._plan.on_every_seed(
                "finalist", self._space.at(entry.params)[1], self.target
            )
        ]
