"""Copying a store's sweeps into an MLflow that missed them: after an outage, or on a laptop."""

from raysweep.store import Store
from raysweep.store.lock import is_driven_here
from raysweep.tracking.board import write_board
from raysweep.tracking.experiment import Experiment
from raysweep.tracking.mirror import Snapshot


class CatchUp:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._copied: dict[str, float] = {}

    def copy_changes(self) -> None:
        for name, changed in self._store.sweep_times().items():
            if self._copied.get(name) != changed and not is_driven_here(self._store, name):
                self._copy(name)
                self._copied[name] = changed

    def _copy(self, name: str) -> None:
        experiment = Experiment(self._store, name)
        for entry in (sweep := self._store.sweep(name)).entries:
            behind = entry.status != "waiting" and not experiment.has(entry.trial, entry.status)
            if behind and (record := self._store.trial(entry.trial)) and record.status != "waiting":
                experiment.write(Snapshot.of(name, entry, record))
        write_board(experiment, sweep)
