"""The unit of work that a device is given, and the driver's view of it."""

from collections.abc import Generator
from dataclasses import dataclass

from raysweep.config import Config
from raysweep.data.library import Library
from raysweep.errors import Diverged, InputError
from raysweep.store import Store
from raysweep.store.records import Status, TrialRecord
from raysweep.training.loop import Progress
from raysweep.trial import Trial
from raysweep.world import World


@dataclass(frozen=True)
class Job:
    """One stage of a trial. It holds no data: each worker finds that for itself."""

    config: Config
    trial: str
    stage: int
    workers: int

    @classmethod
    def next_of(cls, trial: Trial, store: Store) -> "Job":
        number = trial.next_stage(store)
        stage = trial.stages[number]
        return cls(trial.config, trial.id, number, 1 if store.stage(stage.id) else stage.workers)

    def run(self, library: Library, store: Store, world: World) -> Generator[Progress, None, None]:
        trial = Trial.plan(self.config, library, store)
        if trial.id != self.trial:
            raise InputError("the data changed after the sweep began, or differs on this node")
        return trial.run_stage(self.stage, store, world)


@dataclass(frozen=True)
class Failure:
    status: Status
    reason: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, KeyboardInterrupt):
            return cls("killed", "")
        if isinstance(error, Diverged):
            return cls("diverged", str(error))
        return cls("failed", f"{type(error).__name__}: {str(error).strip()[:500]}".rstrip(". "))


def extend_curves(record: TrialRecord, progress: Progress, prefix: str) -> None:
    for name, value in (progress.metrics or {}).items():
        record.curves.setdefault(prefix + name, []).append(value)
