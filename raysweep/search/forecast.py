"""How much work a sweep has left, and how long this machine would take over it."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from raysweep.search.agenda import Agenda
from raysweep.search.devices import Devices
from raysweep.search.space import Search
from raysweep.training.stage import Stage
from raysweep.training.timing import PATIENCE, seconds_per_epoch
from raysweep.world import World


@dataclass(frozen=True)
class Forecast:
    trials: int  # in the whole sweep, at most
    left: int
    workers: set[int]  # every worker count in use
    _known: list[Stage]
    _typical: list[Stage]  # stand-ins for the trials that a search has yet to choose
    _unchosen: int

    @classmethod
    def of(cls, agenda: Agenda) -> "Forecast":
        plan, entries = agenda.plan, agenda.record.entries
        trials = len(entries)
        if isinstance(plan.space, Search) and not agenda.is_concluded:
            sweep = plan.sweep
            finals = min(sweep.finalists, sweep.trials) * sweep.seeds
            trials = len(plan.fixed) + len(plan.targets) * (sweep.trials + finals)
        unchosen = trials - len(entries)
        waiting = agenda.waiting_trials()
        typical = plan.examples if unchosen else []
        earlier = [stage for trial in typical for stage in trial.stages[:-1]]
        stages = {s.id: s for s in (*earlier, *(s for trial in waiting for s in trial.stages))}
        known = [stage for stage in stages.values() if not agenda.store.has_weights(stage.id)]
        workers = {stage.workers for trial in (*waiting, *typical) for stage in trial.stages}
        finals_only = [trial.stages[-1] for trial in typical]
        return cls(trials, len(waiting) + unchosen, workers, known, finals_only, unchosen)

    @property
    def trainings(self) -> int:
        return len(self._known) + self._unchosen

    def seconds(self, devices: Devices) -> float:
        """Without pruning."""
        slots = devices.slots(1, self.left * max(self.workers, default=1))
        stages = {stage.kind: stage for stage in (*self._known, *self._typical)}
        images: dict[str, float] = defaultdict(float)
        for stage in self._known:
            images[stage.kind] += _images(stage)
        for stage in self._typical:
            images[stage.kind] += _images(stage) * self._unchosen / len(self._typical)

        threads = torch.get_num_threads()
        torch.set_num_threads(max(1, int(devices.per_worker(1, slots)["CPU"])))
        try:
            return _seconds(stages, images) / slots
        finally:
            torch.set_num_threads(threads)
            torch.cuda.empty_cache()  # the trials need that memory


def _seconds(stages: Mapping[str, Stage], images: Mapping[str, float]) -> float:
    """Each kind is timed, the largest first. In a short sweep the rest are taken to be alike."""
    started, seconds, timed = time.monotonic(), 0.0, 0.0
    everything = sum(images.values())
    for kind in sorted(images, key=images.__getitem__, reverse=True):
        stage = stages[kind]
        seconds += images[kind] * seconds_per_epoch(stage, World()) / len(stage.data.train)
        timed += images[kind]
        if time.monotonic() - started > PATIENCE * seconds * everything / timed:
            break
    return seconds * everything / timed


def _images(stage: Stage) -> int:
    return len(stage.data.train) * stage.schedule.epochs
