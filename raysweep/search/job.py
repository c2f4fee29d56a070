"""The unit of work that a device is given, and the driver's view of it."""

import sys
import time
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from raysweep.config import Config
from raysweep.data.library import Library
from raysweep.errors import Diverged, InputError, MissingWeights, StoreError, WorkerLost, redact
from raysweep.store import Store
from raysweep.store.records import Status, TrialRecord
from raysweep.training.loop import Progress
from raysweep.trial import Trial
from raysweep.usercode import blame
from raysweep.world import World

LOSSES_WITHOUT_PROGRESS = 4
SECONDS_BETWEEN_SAVES = 15


@dataclass(frozen=True)
class Job:
    """One stage of a trial. It holds no data: each worker finds that for itself."""

    config: Config
    trial: str
    stage: int
    workers: int
    kind: str

    @classmethod
    def next_of(cls, trial: Trial, store: Store) -> "Job":
        number = trial.next_stage(store)
        stage = trial.stages[number]
        workers = 1 if store.has_weights(stage.id) else stage.workers
        return cls(trial.config, trial.id, number, workers, stage.kind)

    def plan(self, library: Library, store: Store) -> Trial:
        # For modules beside the sweep file that the user's code imports only when it runs.
        if self.config.origin and (folder := str(Path(self.config.origin).parent)) not in sys.path:
            sys.path.append(folder)
        trial = Trial.plan(self.config, library, store)
        if trial.id != self.trial:
            raise InputError("the data or the code is not the same as when the driver checked it")
        return trial

    def run(self, library: Library, store: Store, world: World) -> Generator[Progress, None, None]:
        return self.plan(library, store).run_stage(self.stage, store, world)


@dataclass(frozen=True)
class Failure:
    status: Status
    reason: str
    is_loss: bool = False  # of a process, a machine or a file, so the job itself may be fine
    is_fatal: bool = False  # for the whole sweep

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, KeyboardInterrupt | SystemExit):
            return cls("killed", "")
        if isinstance(error, Diverged):
            return cls("diverged", str(error))
        ours = isinstance(error, WorkerLost | StoreError | InputError)
        text = str(error) if ours else blame(error) or f"{type(error).__name__}: {error}"
        reason = redact(text.strip())[:500].rstrip(". ")
        is_loss = isinstance(error, WorkerLost | MissingWeights)
        return cls("failed", reason, is_loss, is_fatal=isinstance(error, StoreError))


@dataclass
class Attempt:
    """A trial as its driver follows it."""

    trial: Trial
    job: Job
    _furthest: tuple[int, float] = (0, 0)
    _losses: int = 0
    _saved: float = 0

    @cached_property
    def record(self) -> TrialRecord:
        return self.trial.record("waiting")

    @property
    def stage_id(self) -> str:
        return self.trial.stages[self.job.stage].id

    @property
    def is_last_stage(self) -> bool:
        return self.job.stage == len(self.trial.stages) - 1

    def begin(self, store: Store) -> None:
        self.record.status = "running"
        self.record.curves = self.trial.earlier_curves(store, self.job.stage)
        self._save(store)

    def note(self, progress: Progress, store: Store) -> None:
        if (self.job.stage, progress.epochs_done) > self._furthest:
            self._furthest, self._losses = (self.job.stage, progress.epochs_done), 0
        prefix = "" if self.is_last_stage else "pretrain/"
        for name, value in (progress.metrics or {}).items():
            self.record.curves.setdefault(prefix + name, []).append(value)
        if progress.metrics and time.monotonic() - self._saved > SECONDS_BETWEEN_SAVES:
            self._save(store)

    def deserves_another_try(self, failure: Failure) -> bool:
        """A job that keeps dying without getting further is the cause, not the victim."""
        self._losses += 1
        return failure.is_loss and self._losses < LOSSES_WITHOUT_PROGRESS

    def _save(self, store: Store) -> None:
        store.save_trial(self.record)
        self._saved = time.monotonic()
