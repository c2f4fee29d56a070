"""The one writer to MLflow: a thread that never holds up training."""

import pickle
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from raysweep.console import stderr
from raysweep.errors import redact
from raysweep.leaderboard import run_name
from raysweep.store import Store
from raysweep.store.records import Entry, SweepRecord, TrialRecord

SECONDS_TO_OUTLAST_A_LOCK = 20
TRIES_FOR_ONE_ITEM = 3
SECONDS_BETWEEN_CURVES = 2
SECONDS_BETWEEN_BOARDS = 60


@dataclass(frozen=True)
class Snapshot:
    name: str
    record: TrialRecord
    tags: dict[str, str] = field(default_factory=dict)

    @classmethod
    def single(cls, record: TrialRecord) -> "Snapshot":
        return cls(f"{record.id} on {record.source}, seed {record.config['seed']}", record)

    @classmethod
    def of(cls, sweep: str, entry: Entry, record: TrialRecord) -> "Snapshot":
        return cls(run_name(entry), record, {"sweep": sweep, "role": entry.role})


def single_experiment(record: TrialRecord) -> str:
    """Where a trial goes that is no part of a sweep."""
    return "trials-demo" if record.source.startswith("demo_") else "trials"


def say_what_is_missing(what: str, error: Exception) -> None:
    reason = redact(str(error)).partition("\n")[0][:200]
    stderr.print(
        f"MLflow lacks {what} ({type(error).__name__}: {reason}).\n"
        "The store has everything, and `raysweep ui` or the next run tries again."
    )


class Mirror:
    """Keeps each trial's latest snapshot until MLflow has taken it."""

    def __init__(self, store: Store, experiment: str, sole_writer: bool = False) -> None:
        self._store, self._name, self._sole_writer = store, experiment, sole_writer
        self._pending: dict[str, Snapshot | SweepRecord] = {}
        self._changed = threading.Condition()
        self._next_curves: dict[str, float] = {}
        self._next_board = time.monotonic() + SECONDS_BETWEEN_BOARDS
        self._closing = False
        self._failing_since = 0.0
        self._refusals: Counter[str] = Counter()
        self._thread = threading.Thread(target=self._write_until_closed, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()

    def show(self, snapshot: Snapshot) -> None:
        record, now = snapshot.record, time.monotonic()
        if record.status == "running" and record.curves:
            if now < self._next_curves.get(record.id, 0):
                return  # these points go with the next snapshot
            self._next_curves[record.id] = now + SECONDS_BETWEEN_CURVES
        self._queue(record.id, snapshot)

    def show_board(self, sweep: SweepRecord, now: bool = False) -> None:
        if now or time.monotonic() > self._next_board:
            self._next_board = time.monotonic() + SECONDS_BETWEEN_BOARDS
            self._queue("", sweep)

    def _queue(self, key: str, state: Snapshot | SweepRecord) -> None:
        with self._changed:
            self._pending.pop(key, None)  # to the back, so a board follows its trials
            self._pending[key] = pickle.loads(pickle.dumps(state))  # the quickest deep copy
            self._changed.notify()

    def _write_until_closed(self) -> None:
        while True:
            try:
                self._write_all()
                return
            except Exception as error:  # whatever MLflow does, the store has the results
                self._failing_since = self._failing_since or time.monotonic()
                waited = time.monotonic() - self._failing_since
                if self._closing and waited > SECONDS_TO_OUTLAST_A_LOCK:
                    say_what_is_missing("the latest results", error)
                    return
                time.sleep(1)

    def _write_all(self) -> None:
        # Importing MLflow takes a second that training need not wait for.
        from raysweep.tracking.board import write_board
        from raysweep.tracking.experiment import Experiment

        experiment = Experiment(self._store, self._name)
        if self._sole_writer:
            experiment.mark_dead_runs()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending or self._closing)
                if not self._pending:
                    return
                trial, snapshot = next(iter(self._pending.items()))
            try:
                if isinstance(snapshot, Snapshot):
                    experiment.write(snapshot)
                else:
                    write_board(experiment, snapshot)
            except Exception as error:
                # Between tries the experiment is read again, so MLflow itself is up.
                self._refusals[trial] += 1
                if self._refusals[trial] < TRIES_FOR_ONE_ITEM:
                    raise
                say_what_is_missing(f"trial {trial}" if trial else "the leaderboard", error)
            del self._refusals[trial]
            self._failing_since = 0.0
            with self._changed:
                if self._pending[trial] is snapshot:
                    del self._pending[trial]
