"""The driver's side of the stations: which holds which jobs. It knows nothing of Ray."""

from raysweep.search.agenda import Agenda
from raysweep.search.job import Failure, Job
from raysweep.search.station import Report
from raysweep.training.loop import Progress


class Roster:
    """For up to `slots` stations, each of which runs jobs of `workers` devices."""

    def __init__(self, agenda: Agenda, workers: int, slots: int) -> None:
        self.agenda, self.workers, self.slots = agenda, workers, slots
        self._held: dict[str, dict[str, Job]] = {}

    def __len__(self) -> int:
        return len(self._held)

    def __contains__(self, station: str) -> bool:
        return station in self._held

    def open(self, station: str) -> Job | None:
        """A new station's first job, if there is a device and work for one."""
        if job := self._start() if len(self) < self.slots else None:
            self._held[station] = {job.trial: job}
        return job

    def review(self, station: str, report: Report) -> tuple[list[Job], list[str]]:
        """The jobs to add and the trials to drop. A station that is left with none is released."""
        held, dropped = self._held[station], []
        for trial, outcome in report.outcomes.items():
            if not isinstance(outcome, Progress):
                self.agenda.finish(held.pop(trial), outcome)
            elif not self.agenda.report(held[trial], outcome):
                dropped.append(held.pop(trial).trial)

        added: list[Job] = []
        if not held:  # its width for the next kind of job comes with its next report
            if job := self._start():
                added.append(job)
        elif len(self) == self.slots:  # jobs share a device only once none is free
            kind = next(iter(held.values())).kind
            while len(held) + len(added) < report.width and (job := self._start(kind)):
                added.append(job)
        held |= {job.trial: job for job in added}
        if not held:
            del self._held[station]
        return added, dropped

    def lose(self, station: str) -> None:
        reason = "its process kept dying, most likely for lack of memory"
        for job in self._held.pop(station, {}).values():
            self.agenda.finish(job, Failure("failed", reason, is_loss=True))

    def _start(self, kind: str | None = None) -> Job | None:
        return self.agenda.start(self.workers, max(self.slots, self.agenda.running + 1), kind)
