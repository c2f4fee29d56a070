"""Our scheduler as Tune's searcher, stopper and callback. One Tune trial is one stage."""

import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.search import Searcher

from raysweep.cluster.devices import Devices
from raysweep.errors import StoreError, redact
from raysweep.sweep.scheduler import Scheduler
from raysweep.trial.job import Failure, Job
from raysweep.tune.trainable import Result, progress_in, tune_config
from raysweep.utils.console import stderr

SECONDS_BETWEEN_LOOKS = 5  # at a cluster that has yet to grow


class _Unsaved:
    """Tune pickles its helpers to resume from. We resume from the store instead."""

    def __getstate__(self) -> dict[str, object]:
        return {}


class StageSearcher(_Unsaved, Searcher):
    """Suggests stages that need `workers` devices each, `pack` of which share a GPU."""

    def __init__(
        self, scheduler: Scheduler, devices: Devices, workers: int, slots: int, pack: int
    ) -> None:
        super().__init__()
        self.scheduler, self.jobs = scheduler, dict[str, Job]()  # by Tune's trial id
        self.is_overcrowded = False
        self._devices, self._workers, self._slots, self._pack = devices, workers, slots, pack
        self._looked, self._awaited = time.monotonic(), 0

    def suggest(self, trial_id: str) -> Any:
        has_room = len(self.jobs) < self._slots and not self.is_overcrowded
        if has_room and (job := self.scheduler.start(self._workers, self._slots)):
            self.jobs[trial_id] = job
            return tune_config(job)
        if self._devices.on_cluster and time.monotonic() - self._looked > SECONDS_BETWEEN_LOOKS:
            self._say_what_is_awaited()
        return None if self.jobs else Searcher.FINISHED

    def finish(self, trial_id: str, failure: Failure | None) -> None:
        if failure and failure.is_out_of_memory and self._pack > 1:
            # The round ends, and the next one gives each trial more of a GPU.
            self.is_overcrowded, failure = True, Failure("failed", failure.reason, is_loss=True)
        self.scheduler.finish(self.jobs.pop(trial_id), failure)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The stopper or the callback tells the scheduler, since they know why the trial ended."""

    def save(self, checkpoint_path: str) -> None:
        """See `_Unsaved`."""

    def _say_what_is_awaited(self) -> None:
        now = Devices.of_cluster(scaled_up=False)
        present = now.gpus if self._devices.gpus else now.cpus
        awaited = max(0, -(-len(self.jobs) * self._workers // self._pack) - present)
        if awaited and awaited != self._awaited:
            stderr.print(f"Waiting for the cluster to add {self._devices.describe(awaited)}.")
        self._looked, self._awaited = time.monotonic(), awaited


class PruningStopper(_Unsaved, tune.Stopper):
    """Passes each result to the scheduler, which asks Optuna's pruner and watches the clock."""

    def __init__(self, searcher: StageSearcher) -> None:
        self._searcher = searcher

    def __call__(self, trial_id: str, result: Result) -> bool:
        searcher = self._searcher
        if "failure" in result:
            searcher.finish(trial_id, result["failure"])
        elif not searcher.scheduler.report(searcher.jobs[trial_id], progress_in(result)):
            del searcher.jobs[trial_id]
        return trial_id not in searcher.jobs

    def stop_all(self) -> bool:
        """For trials that are still waiting for a machine, and so send no results."""
        return self._searcher.scheduler.clock.has_run_out


class LostWorkers(_Unsaved, tune.Callback):
    """Hands the scheduler a stage whose process has died, to go on from its checkpoint.

    Tune's own retries count every loss in a trial's life: long trials on spot machines would fail.
    """

    def __init__(self, searcher: StageSearcher) -> None:
        self._searcher = searcher

    def on_trial_error(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        if job := self._searcher.jobs.get(trial.trial_id):
            message = Path(trial.error_file).read_text().strip()
            with suppress(StoreError):
                self._searcher.scheduler.store.add_to_log(job.trial, message + "\n")
            reason = f"its process kept dying: {_cause(message)}"
            self._searcher.finish(trial.trial_id, Failure("failed", reason, is_loss=True))


def _cause(message: str) -> str:
    """The part of Ray's message that says why, without its advice."""
    detail = re.search(r"Worker exit detail: (.+)|(Task was killed due to.+?\.)\s", message)
    text = next(filter(None, detail.groups())) if detail else message.splitlines()[-1]
    text = text.partition(" If the process")[0]
    return redact(text)[:500].rstrip(". ")
