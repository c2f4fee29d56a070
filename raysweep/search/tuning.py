"""Ray Tune places the stations. One of its trials lasts for as long as a station has work."""

import os
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ray import cloudpickle, tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from raysweep.console import stderr
from raysweep.data.library import Library
from raysweep.environment import variables
from raysweep.search.agenda import Agenda
from raysweep.search.devices import Devices
from raysweep.search.job import Job
from raysweep.search.roster import Roster
from raysweep.search.station import Station
from raysweep.store import Store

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
        _run_round(Roster(agenda, workers, devices.slots(workers, trials)), devices)


def _run_round(roster: Roster, devices: Devices) -> None:
    agenda, workers, slots = roster.agenda, roster.workers, roster.slots
    resources = devices.per_worker(workers, slots)
    runner = tune.with_parameters(
        _Runner, library=agenda.plan.library, store=agenda.store, resources=resources
    )
    # With several workers, the Tune actor only waits for them and must leave them the devices.
    own = resources if workers == 1 else {"CPU": 0, "memory": 1e6}
    environment = QUIET_TUNE | {"TUNE_MAX_PENDING_TRIALS_PG": str(slots)}
    with (
        tempfile.TemporaryDirectory(prefix="raysweep-") as scratch,
        variables(**environment),
    ):
        tune.Tuner(
            tune.with_resources(runner, tune.PlacementGroupFactory([own])),
            tune_config=tune.TuneConfig(
                search_alg=_Dispatcher(roster, devices),
                scheduler=_Referee(roster),
                num_samples=-1,
                # Trials stop themselves in time, unless they are still waiting for a machine.
                time_budget_s=agenda.clock.seconds_left + 3 if agenda.clock.has_limit else None,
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
    def setup(  # type: ignore[override]
        self, config: dict[str, Any], library: Library, store: Store, resources: dict[str, float]
    ) -> None:
        self._station = Station(library, store, resources)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.assign(new_config["jobs"], [])
        return True

    def assign(self, added: Mapping[str, bytes], dropped: Sequence[str]) -> None:
        self._station.assign(added, dropped)

    def step(self) -> dict[str, Any]:
        if self._station.is_ruined:
            os._exit(1)  # its jobs are tried again in a new process
        return {"report": self._station.advance()}

    def cleanup(self) -> None:
        self._station.close()


def _pickled(jobs: Iterable[Job]) -> dict[str, bytes]:
    return {job.trial: cloudpickle.dumps(job) for job in jobs}


class _Unsaved:
    """Tune pickles its helpers to resume from. We resume from the store instead."""

    def __getstate__(self) -> dict[str, object]:
        return {}


class _Dispatcher(_Unsaved, Searcher):
    def __init__(self, roster: Roster, devices: Devices) -> None:
        super().__init__()
        self._roster, self._devices = roster, devices
        self._looked, self._awaited = time.monotonic(), 0

    def suggest(self, trial_id: str) -> Any:
        if job := self._roster.open(trial_id):
            return {"jobs": _pickled([job])}
        if self._devices.on_cluster and time.monotonic() - self._looked > SECONDS_BETWEEN_LOOKS:
            self._say_what_is_awaited()
        return None if self._roster else Searcher.FINISHED

    def _say_what_is_awaited(self) -> None:
        now = Devices.of_cluster(scaled_up=False)
        present = now.gpus if self._devices.gpus else now.cpus
        awaited = max(0, len(self._roster) * self._roster.workers - present)
        if awaited and awaited != self._awaited:
            stderr.print(f"Waiting for the cluster to add {self._devices.describe(awaited)}.")
        self._looked, self._awaited = time.monotonic(), awaited

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The referee has already told the agenda."""

    def save(self, checkpoint_path: str) -> None:
        """See `_Unsaved`."""


class _Referee(_Unsaved, FIFOScheduler):
    def __init__(self, roster: Roster) -> None:
        super().__init__()
        self._roster = roster

    def on_trial_result(
        self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]
    ) -> str:
        added, dropped = self._roster.review(trial.trial_id, result["report"])
        if added or dropped:  # an actor takes one caller's calls in order, so before its next step
            actor: Any = trial.temporary_state.ray_actor
            actor.assign.remote(_pickled(added), dropped)
        return self.CONTINUE if trial.trial_id in self._roster else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: TuneTrial) -> None:
        self._roster.lose(trial.trial_id)
