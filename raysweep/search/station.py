"""The worker's side of a sweep: one device, and the jobs that it has been given."""

import pickle
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from raysweep.data.library import Library
from raysweep.search.job import Failure, Job
from raysweep.store import Store
from raysweep.training.loop import SECONDS_BETWEEN_TICKS, Progress
from raysweep.training.packing import Outcome, Pack, width_for
from raysweep.world import World


class Report(NamedTuple):
    outcomes: dict[str, Progress | Failure | None]  # by trial; None if its job has ended well
    width: int  # how many such jobs the device takes at once


class Station:
    def __init__(self, library: Library, store: Store, resources: Mapping[str, float]) -> None:
        self._library, self._store, self._resources = library, store, resources
        self._world = World()
        self._pack = Pack(self._world.device, 1)
        self._refused: dict[str, Outcome] = {}
        self.is_ruined = False  # after a device's error, nothing in this process can use it again
        torch.set_num_threads(max(1, int(resources["CPU"])))

    def assign(self, added: Mapping[str, bytes], dropped: Sequence[str] = ()) -> None:
        """Jobs come pickled, so that one which cannot be loaded here fails with its reason."""
        if self.is_ruined:
            return
        try:
            for trial in dropped:
                self._pack.drop(trial)
        except Exception:  # nobody awaits this call, so the next step has to bring it to light
            self.is_ruined = True
            return
        for trial, pickled in added.items():
            try:
                self._begin(pickle.loads(pickled))
            except Exception as error:
                self._refused[trial] = error

    def advance(self) -> Report:
        """Train until an epoch or a job ends, or until it is time to show progress."""
        outcomes, self._refused = self._refused, {}
        deadline = time.monotonic() + SECONDS_BETWEEN_TICKS
        while not any(map(_is_news, outcomes.values())) and time.monotonic() < deadline:
            outcomes = self._pack.turn()
        self.is_ruined = any(isinstance(o, torch.AcceleratorError) for o in outcomes.values())
        return Report(
            {t: Failure.of(o) if isinstance(o, Exception) else o for t, o in outcomes.items()},
            self._pack.width,
        )

    def close(self) -> None:
        self._pack.close()

    def _begin(self, job: Job) -> None:
        if job.workers > 1:
            from raysweep.search.workers import run_on_workers

            self._pack.add(
                job.trial, run_on_workers(job, self._library, self._store, self._resources)
            )
            return
        trial = job.plan(self._library, self._store)
        if not self._pack:
            self._pack = Pack(self._world.device, width_for(trial.stages[job.stage], self._world))
        self._pack.add(job.trial, trial.run_stage(job.stage, self._store, self._world))


def _is_news(outcome: Outcome) -> bool:
    return not isinstance(outcome, Progress) or outcome.metrics is not None
