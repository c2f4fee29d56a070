"""Copying a store into an MLflow that missed some of it: after an outage, or on a laptop."""

from collections.abc import Iterable

from raysweep.store import Store
from raysweep.store.lock import is_driven_here
from raysweep.tracking.board import write_board
from raysweep.tracking.experiment import Experiment
from raysweep.tracking.mirror import Snapshot, say_what_is_missing, single_experiment


class CatchUp:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._copied: dict[str, float] = {}
        self._singles: set[str] = set()

    def copy_changes(self) -> None:
        for name, changed in self._store.sweep_times().items():
            if self._copied.get(name) != changed and not is_driven_here(self._store, name):
                self._copy_run(name)
                self._copied[name] = changed
        singles = filter(None, map(self._store.result, self._store.singles() - self._singles))
        by_experiment: dict[str, list[Snapshot]] = {}
        for record in singles:
            by_experiment.setdefault(single_experiment(record), []).append(Snapshot.single(record))
            self._singles.add(record.id)
        for name, snapshots in by_experiment.items():
            _write_each(Experiment(self._store, name), snapshots)

    def _copy_run(self, name: str) -> None:
        experiment, snapshots = Experiment(self._store, name), []
        for entry in (sweep := self._store.sweep(name)).entries:
            behind = entry.status != "waiting" and not experiment.has(entry.trial, entry.status)
            if behind and (record := self._store.trial(entry.trial)) and record.status != "waiting":
                snapshots.append(Snapshot.of(name, entry, record))
        _write_each(experiment, snapshots)
        try:
            write_board(experiment, sweep)
        except Exception as error:  # whatever MLflow refuses must not block the other runs
            say_what_is_missing(f"the leaderboard of {name}", error)


def _write_each(experiment: Experiment, snapshots: Iterable[Snapshot]) -> None:
    for snapshot in snapshots:
        try:
            experiment.write(snapshot)
        except Exception as error:  # nor may one trial block the rest
            say_what_is_missing(f"trial {snapshot.record.id}", error)
