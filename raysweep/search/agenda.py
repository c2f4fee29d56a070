"""Who trains what next. It knows nothing of Ray, and only the driver has one."""

from collections.abc import Callable
from dataclasses import dataclass, field

from raysweep.leaderboard.selection import signed
from raysweep.search.fold import Fold
from raysweep.search.job import Failure, Job, extend_curves
from raysweep.search.plan import Plan
from raysweep.search.space import Search
from raysweep.store.records import Entry, Status, SweepRecord, TrialRecord
from raysweep.training.loop import Progress
from raysweep.trial import Trial

# So many failures with one reason, and no success, mean that the sweep itself is broken.
FAILURES_BEFORE_GIVING_UP = 3


@dataclass
class Open:
    """A trial that has not ended."""

    entry: Entry
    trial: Trial
    job: Job
    record: TrialRecord

    @property
    def stage_id(self) -> str:
        return self.trial.stages[self.job.stage].id

    def priority(self) -> tuple[int, bool]:
        """First the stages that others wait for, then a search. Fixed trials fill idle devices."""
        return self.job.stage - len(self.trial.stages), self.entry.role != "search"


Watcher = Callable[[Entry, TrialRecord, Progress | None], None]


@dataclass
class Agenda:
    plan: Plan
    watchers: list[Watcher] = field(default_factory=list)

    def __post_init__(self) -> None:
        sweep, self.store = self.plan.sweep, self.plan.store
        self.record = SweepRecord(
            name=self.plan.name,
            objectives=sweep.objectives,
            config=self.plan.base.effective(),
            per=sweep.ranked_apart,
        )
        self.fatal_error = ""
        self._known: set[str] = set()
        self._waiting: dict[str, Open] = {}
        self._running: dict[str, Open] = {}  # by stage, so that no stage is trained twice at once
        self._failed_stages: dict[str, Failure] = {}
        self._folds: dict[str, Fold] = {}

    def load(self) -> None:
        """Take over whatever an earlier run left that still applies."""
        earlier: list[Entry] = []
        if self.plan.name in self.store.sweep_names():
            stored = self.store.sweep(self.plan.name)
            earlier = [e for e in (*stored.entries, *stored.shelved) if e.role == "search"]
        if isinstance(space := self.plan.space, Search):
            for target in self.plan.targets:
                own = [entry for entry in earlier if entry.target == target]
                fold = self._folds[target] = Fold(self.plan, space, target, own)
                for entry, trial in fold.resume():
                    self._admit(entry, trial)
        self.record.shelved = [entry for entry in earlier if entry.trial not in self._known]
        for entry, trial in self.plan.fixed:
            self._admit(entry, trial)
        self._next_ready(slots=1)

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    @property
    def is_concluded(self) -> bool:
        """Whether every search has chosen its finalists."""
        return all(fold.concluded for fold in self._folds.values())

    def waiting_trials(self) -> list[Trial]:
        return [waiting.trial for waiting in self._waiting.values()]

    def workers_needed(self) -> int | None:
        """The worker count of the next job, or None when the sweep is over."""
        ready = self._next_ready(slots=1)
        return ready.job.workers if ready else None

    def start(self, workers: int, slots: int) -> Job | None:
        """The next job for `workers` devices, if one is ready and fewer than `slots` run."""
        if len(self._running) >= slots or not (ready := self._next_ready(slots, workers)):
            return None
        self._running[ready.stage_id] = self._waiting.pop(ready.trial.id)
        self._set_status(ready, "running")
        self.save()
        return ready.job

    def report(self, job: Job, progress: Progress) -> bool:
        """Note a job's progress, and say whether it should go on."""
        running = self._find(job)
        extend_curves(running.record, progress, running.trial.curve_prefix(job.stage))
        self._notify(running.entry, running.record, progress)
        searching = running.entry.role == "search" and job.stage == len(running.trial.stages) - 1
        if searching and progress.metrics:
            fold = self._folds[running.entry.target]
            if fold.should_prune(running.entry, progress.epochs, progress.metrics):
                self._end(self._running.pop(running.stage_id), "pruned")
                return False
        return True

    def finish(self, job: Job, failure: Failure | None) -> None:
        done = self._running.pop(self._find(job).stage_id)
        sharing = [other for other in self._waiting.values() if other.stage_id == done.stage_id]
        if failure:
            self._failed_stages[done.stage_id] = failure
            self._end(done, failure.status, failure.reason)
            self._give_up_if_all_fail()
        elif result := self.store.result(job.trial):
            self._settle(done.entry, result)
        else:
            self._waiting = {job.trial: done} | self._waiting
            sharing.append(done)
            self._set_status(done, "waiting")
        for other in sharing:
            other.job = Job.next_of(other.trial, self.store)
        self.save()

    def close(self) -> None:
        """Mark whatever still runs as killed."""
        while self._running:
            self._set_status(self._running.popitem()[1], "killed")
        for fold in self._folds.values():
            if fold.exhausted:
                self._note(
                    f"The space holds only {len(fold)} distinct trials, so the search ended early."
                )
        self.save()

    def save(self) -> None:
        self.store.save_sweep(self.record)

    def _next_ready(self, slots: int, workers: int | None = None) -> Open | None:
        while not self.fatal_error:
            for waiting in list(self._waiting.values()):
                if failure := self._failed_stages.get(waiting.stage_id):
                    self._end(self._waiting.pop(waiting.trial.id), failure.status, failure.reason)
            if not self._advance_searches(slots):
                ready = (
                    waiting
                    for waiting in self._waiting.values()
                    if waiting.stage_id not in self._running
                    and workers in (None, waiting.job.workers)
                )
                return min(ready, key=Open.priority, default=None)
        return None

    def _advance_searches(self, slots: int) -> bool:
        # Rounded up, so that the folds together can fill every slot.
        each = -(-slots // max(1, sum(not fold.concluded for fold in self._folds.values())))
        planned = [pair for fold in self._folds.values() for pair in fold.advance(each)]
        for entry, trial in planned:
            self._admit(entry, trial)
        return bool(planned)

    def _admit(self, entry: Entry, trial: Trial) -> None:
        if trial.id in self._known:  # a finalist that is also the baseline
            return
        self._known.add(trial.id)
        self.record.entries.append(entry)
        for note in trial.data.notes:
            self._note(f"Target {entry.target}: {note}" if entry.target else note)

        earlier = self.store.trial(trial.id)
        # A pruned trial stays pruned, even if something else has since finished it.
        if entry.status == "pruned" or (earlier and earlier.status in ("finished", "diverged")):
            record = earlier or trial.record("pruned")
            if entry.role == "search":
                entry.history = entry.history if entry.status == "pruned" else self._history(record)
                self._folds[entry.target].replay(entry, trial.stages[-1].schedule.epochs)
            self._settle(entry, record)
        else:
            entry.status, entry.error, entry.history = "waiting", "", []
            job = Job.next_of(trial, self.store)
            self._waiting[trial.id] = Open(entry, trial, job, trial.record("waiting"))

    def _history(self, record: TrialRecord) -> list[list[float]]:
        objectives = self.record.objectives
        epochs = zip(*(record.curves.get(name, []) for name in objectives), strict=False)
        return [signed(dict(zip(objectives, values, strict=True)), objectives) for values in epochs]

    def _end(self, ended: Open, status: Status, error: str = "") -> None:
        ended.record.status, ended.record.error = status, error
        self.store.save_trial(ended.record)
        self._settle(ended.entry, ended.record)
        self.save()

    def _settle(self, entry: Entry, record: TrialRecord) -> None:
        if entry.status != "pruned":
            entry.status, entry.error = record.status, record.error
            entry.metrics, entry.seconds = record.metrics, record.seconds
        if entry.role == "search":
            self._folds[entry.target].close(entry)
        if entry.status != "pruned":
            entry.history = []  # the trial's own record has the curves
        self._notify(entry, record, None)

    def _set_status(self, changed: Open, status: Status) -> None:
        changed.entry.status = changed.record.status = status
        self.store.save_trial(changed.record)
        self._notify(changed.entry, changed.record, None)

    def _give_up_if_all_fail(self) -> None:
        reasons = [f.reason for f in self._failed_stages.values() if f.status == "failed"]
        worked = any(entry.status in ("finished", "pruned") for entry in self.record.entries)
        if not worked and len(reasons) >= FAILURES_BEFORE_GIVING_UP and len(set(reasons)) == 1:
            self.fatal_error = reasons[0]

    def _find(self, job: Job) -> Open:
        return next(running for running in self._running.values() if running.trial.id == job.trial)

    def _note(self, note: str) -> None:
        if note not in self.record.notes:
            self.record.notes.append(note)

    def _notify(self, entry: Entry, record: TrialRecord, progress: Progress | None) -> None:
        for watch in self.watchers:
            watch(entry, record, progress)
