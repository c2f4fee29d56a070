"""Ray Tune runs the agenda's jobs on actors that it reuses."""

import os
import tempfile
import time
from collections.abc import Generator
from typing import Any
from unittest.mock import patch

import torch
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from raysweep.console import stderr
from raysweep.data.library import Library
from raysweep.search.agenda import Agenda
from raysweep.search.devices import Devices
from raysweep.search.job import Failure, Job
from raysweep.store import Store
from raysweep.training.loop import Progress
from raysweep.world import World

SECONDS_BETWEEN_LOOKS = 5

# The store is our record and we draw the progress, so Tune keeps and prints nothing.
QUIET_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def work_through(agenda: Agenda, devices: Devices, trials: int) -> None:
    """Run jobs until the agenda has none, in one round for each change of worker count.

    Tune does not count Train's workers, so jobs of unlike size in one round could deadlock.
    """
    while workers := agenda.workers_needed():
        devices.check(workers)
        slots = devices.slots(workers, trials)
        _run_round(agenda, devices, workers, slots)


def _run_round(agenda: Agenda, devices: Devices, workers: int, slots: int) -> None:
    resources = devices.per_worker(workers, slots)
    runner = tune.with_parameters(
        _Runner, library=agenda.plan.library, store=agenda.store, resources=resources
    )
    # With several workers, the Tune actor only waits for them and must leave them the devices.
    own = resources if workers == 1 else {"CPU": 0, "memory": 1e6}
    environment = QUIET_TUNE | {"TUNE_MAX_PENDING_TRIALS_PG": str(slots)}
    with (
        tempfile.TemporaryDirectory(prefix="raysweep-") as scratch,
        patch.dict(os.environ, environment),
    ):
        tune.Tuner(
            tune.with_resources(runner, tune.PlacementGroupFactory([own])),
            tune_config=tune.TuneConfig(
                search_alg=_Dispatcher(agenda, devices, workers, slots),
                scheduler=_Referee(agenda),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class _Runner(tune.Trainable):
    """Each of Tune's steps advances a job to its next report."""

    _poisoned = False

    def setup(  # type: ignore[override]
        self, config: dict[str, Job], library: Library, store: Store, resources: dict[str, float]
    ) -> None:
        self._library, self._store, self._resources = library, store, resources
        torch.set_num_threads(max(1, int(resources["CPU"])))
        self._reports = self._run(config["job"])

    def reset_config(self, new_config: dict[str, Job]) -> bool:
        self.cleanup()
        self._reports = self._run(new_config["job"])
        return True

    def step(self) -> dict[str, Any]:
        if self._poisoned:
            os._exit(1)  # the job is tried again in a new process
        try:
            return {"progress": next(self._reports)}
        except StopIteration:
            return {"failure": None}
        except Exception as error:
            # After a device's error, nothing in this process can use it again.
            self._poisoned = isinstance(error, torch.AcceleratorError)
            return {"failure": Failure.of(error)}

    def cleanup(self) -> None:
        self._reports.close()

    def _run(self, job: Job) -> Generator[Progress, None, None]:
        if job.workers == 1:
            yield from job.run(self._library, self._store, World())
        else:
            from raysweep.search.workers import run_on_workers

            yield from run_on_workers(job, self._library, self._store, self._resources)


class _Unsaved:
    """Tune pickles its helpers to resume from. We resume from the store instead."""

    def __getstate__(self) -> dict[str, object]:
        return {}


class _Dispatcher(_Unsaved, Searcher):
    def __init__(self, agenda: Agenda, devices: Devices, workers: int, slots: int) -> None:
        super().__init__()
        self._agenda, self._devices, self._workers, self._slots = agenda, devices, workers, slots
        self._looked, self._awaited = time.monotonic(), 0

    def suggest(self, trial_id: str) -> Any:
        if job := self._agenda.start(self._workers, self._slots):
            return {"job": job}
        if self._devices.on_cluster and time.monotonic() - self._looked > SECONDS_BETWEEN_LOOKS:
            self._say_what_is_awaited()
        return None if self._agenda.running else Searcher.FINISHED

    def _say_what_is_awaited(self) -> None:
        now = Devices.of_cluster(scaled_up=False)
        present = now.gpus if self._devices.gpus else now.cpus
        awaited = max(0, self._agenda.running * self._workers - present)
        if awaited and awaited != self._awaited:
            stderr.print(f"Waiting for the cluster to add {self._devices.describe(awaited)}.")
        self._looked, self._awaited = time.monotonic(), awaited

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The referee has already told the agenda."""

    def save(self, checkpoint_path: str) -> None:
        """See `_Unsaved`."""


class _Referee(_Unsaved, FIFOScheduler):
    def __init__(self, agenda: Agenda) -> None:
        super().__init__()
        self._agenda = agenda

    def on_trial_result(
        self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]
    ) -> str:
        if "progress" not in result:
            self._agenda.finish(trial.config["job"], result["failure"])
        elif self._agenda.report(trial.config["job"], result["progress"]):
            return self.CONTINUE
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: TuneTrial) -> None:
        reason = "its process kept dying, most likely for lack of memory"
        if self._agenda.is_running(trial.config["job"]):  # or it died while being stopped
            self._agenda.finish(trial.config["job"], Failure("failed", reason, is_loss=True))
