"""How much work a sweep has left, and how long this machine would take over it."""

from dataclasses import dataclass
from statistics import fmean

import torch

from raysweep.search.agenda import Agenda
from raysweep.search.devices import Devices
from raysweep.search.space import Search
from raysweep.training.stage import Stage
from raysweep.training.timing import seconds_per_epoch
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
        known = [stage for stage in stages.values() if not agenda.store.stage(stage.id)]
        workers = {stage.workers for trial in (*waiting, *typical) for stage in trial.stages}
        finals_only = [trial.stages[-1] for trial in typical]
        return cls(trials, len(waiting) + unchosen, workers, known, finals_only, unchosen)

    @property
    def trainings(self) -> int:
        return len(self._known) + self._unchosen

    def seconds(self, devices: Devices) -> float:
        """Without pruning. Each kind of stage is timed for a few steps."""
        slots = devices.slots(1, self.left * max(self.workers, default=1))
        timed: dict[str, float] = {}

        def cost(stage: Stage) -> float:
            if stage.kind not in timed:
                timed[stage.kind] = seconds_per_epoch(stage, World()) / len(stage.data.train)
            return timed[stage.kind] * len(stage.data.train) * stage.schedule.epochs

        threads = torch.get_num_threads()
        torch.set_num_threads(max(1, int(devices.per_worker(1, slots)["CPU"])))
        try:
            searching = self._unchosen * fmean(map(cost, self._typical)) if self._unchosen else 0
            return (sum(map(cost, self._known)) + searching) / slots
        finally:
            torch.set_num_threads(threads)
            torch.cuda.empty_cache()  # the trials need that memory
