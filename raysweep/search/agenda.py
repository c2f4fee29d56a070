"""Who trains what next. It knows nothing of Ray, and only the driver has one."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from raysweep.errors import StoreError
from raysweep.leaderboard.retention import expendable
from raysweep.search.fold import Fold
from raysweep.search.job import Attempt, Failure, Job
from raysweep.search.naming import choose_run
from raysweep.search.plan import Plan
from raysweep.search.space import Search
from raysweep.store.records import Entry, Status, TrialRecord
from raysweep.training.loop import Progress
from raysweep.trial import Trial

# So many failures with one reason, and no success, mean that the sweep itself is broken.
FAILURES_BEFORE_GIVING_UP = 3
SECONDS_BETWEEN_SAVES = 2
ENTRIES_SAVED_AT_ONCE = 200
SECONDS_BETWEEN_TIDYING = 60

Watcher = Callable[[Entry, TrialRecord, Progress | None], None]


@dataclass
class Open(Attempt):
    """A trial of the sweep that has not ended."""

    entry: Entry = field(kw_only=True)
    started: float = 0.0

    def priority(self) -> tuple[int, bool]:
        """First the stages that others wait for, then a search. Fixed trials fill idle devices."""
        return self.job.stage - len(self.trial.stages), self.entry.role != "search"

    def priority_in_a_hurry(self) -> tuple[tuple[int, bool], int, bool]:
        """Every row gets one seed before any gets two, and finalists get theirs first."""
        return self.priority(), self.entry.seed, self.entry.role != "finalist"


class Agenda:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.store, self.clock = plan, plan.store, plan.clock
        self.watchers: list[Watcher] = []
        name, self._related = choose_run(plan)
        self.record = plan.blank_record(name)
        self.fatal_error = ""
        self._known: set[str] = set()
        self._waiting: dict[str, Open] = {}
        self._running: dict[str, Open] = {}  # by stage, so that no stage is trained twice at once
        self._failed_stages: dict[str, Failure] = {}
        self._failures: list[Failure] = []
        self._folds: dict[str, Fold] = {}
        self._slots = 1  # the most that have been offered
        self._saved, self._tidied = 0.0, time.monotonic()

    def load(self) -> None:
        """Take over whatever earlier runs left that still applies."""
        earlier = [entry for run in self._related for entry in (*run.entries, *run.shelved)]
        if isinstance(space := self.plan.space, Search):
            for target in self.plan.targets:
                own = [e for e in earlier if e.role == "search" and e.target == target]
                fold = self._folds[target] = Fold(self.plan, space, target, own)
                for entry, trial in fold.resume():
                    self._admit(entry, trial)
        for entry, trial in self.plan.fixed:
            self._admit(entry, trial)
        self._next_ready(slots=1)
        continued = (run for run in self._related if run.name == self.record.name)
        before = (entry for run in continued for entry in (*run.entries, *run.shelved))
        unused = (entry for entry in before if entry.trial not in self._known)
        self.record.shelved = list({entry.trial: entry for entry in unused}.values())

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def is_concluded(self) -> bool:
        """Whether every search has chosen its finalists."""
        return all(fold.concluded for fold in self._folds.values())

    @property
    def _must_stop(self) -> bool:
        return bool(self.fatal_error) or self.clock.has_run_out

    def is_running(self, job: Job) -> bool:
        return any(running.trial.id == job.trial for running in self._running.values())

    def waiting_trials(self) -> list[Trial]:
        return [waiting.trial for waiting in self._waiting.values()]

    def workers_needed(self) -> int | None:
        """The worker count of the next job, or None when the sweep is over."""
        ready = self._next_ready(slots=1)
        return ready.job.workers if ready else None

    def start(self, workers: int, slots: int, kind: str | None = None) -> Job | None:
        """The next such job, if one is ready. Searches suggest enough trials to fill `slots`."""
        with self._stopping_if_the_store_fails():
            if ready := self._next_ready(slots, workers, kind):
                ready.begin(self.store)
                ready.started = time.monotonic()
                self._running[ready.stage_id] = self._waiting.pop(ready.trial.id)
                ready.entry.status, ready.entry.history = "running", []
                self._notify(ready.entry, ready.record)
                # A suggestion exists nowhere else, so it goes on record before it runs.
                self._save(now=ready.entry.role == "search")
                return ready.job
        return None

    def report(self, job: Job, progress: Progress) -> bool:
        """Note a job's progress, and say whether it should go on."""
        running = self._find(job)
        with self._stopping_if_the_store_fails():
            running.note(progress, self.store)
            self._notify(running.entry, running.record, progress)
            self._save()
            if running.entry.role == "search" and running.is_last_stage and progress.metrics:
                fold, epoch = self._folds[running.entry.target], int(progress.epochs_done)
                curves = running.record.curves
                if reason := fold.reason_to_prune(running.entry, curves, epoch, running.trial):
                    self._end(self._running.pop(running.stage_id), "pruned", reason)
        if self._must_stop and self.is_running(job):
            self._suspend(running, "killed")
        return self.is_running(job)

    def finish(self, job: Job, failure: Failure | None) -> None:
        done = self._find(job)
        stage = done.stage_id
        with self._stopping_if_the_store_fails():
            if failure is None and not self.store.stage(stage):
                failure = Failure("failed", f"its machine does not share the store {self.store}")
            if failure and failure.is_fatal:
                self.fatal_error = failure.reason
                self._suspend(done, "killed")
            elif failure and done.deserves_another_try(failure):
                self._suspend(done, "waiting")
                done.job = Job.next_of(done.trial, self.store)
            elif failure:
                # A last stage also validates and evaluates, which may fail for this trial alone.
                if not done.is_last_stage:
                    self._failed_stages[stage] = failure
                self._failures.append(failure)
                self._end(self._running.pop(stage), failure.status, failure.reason)
                self._give_up_if_all_fail()
            else:
                self._advance_past(done)
            self._save()

    def close(self) -> None:
        """Mark whatever still runs as killed, and delete weights that the sweep need not keep."""
        with self._stopping_if_the_store_fails():
            for running in list(self._running.values()):
                self._suspend(running, "killed")
            for fold in self._folds.values():
                if fold.exhausted:
                    self._note(
                        f"The space holds only {len(fold)} distinct trials, so the search ended."
                    )
                if fold.out_of_time:
                    self._note(f"The time limit ended the search after {len(fold)} trials.")
            self.record.shelved = [e for e in self.record.shelved if e.trial not in self._known]
            if self.clock.has_run_out and self._waiting:
                self._shelve_unfinished_seeds()
            self.store.save_sweep(self.record)
            complete = self.is_concluded and not (self._waiting or self.clock.has_limit)
            self._tidy(self.plan.sweep.keep if complete else None)
            self.store.delete_superseded()

    def _shelve_unfinished_seeds(self) -> None:
        """So that each row is ranked by the seeds that it has finished on every target."""

        def seed_of_row(entry: Entry) -> object:
            is_per_target = entry.role in ("search", "finalist")
            return entry.role, *entry.settings.items(), entry.seed, is_per_target and entry.target

        unfinished = {seed_of_row(waiting.entry) for waiting in self._waiting.values()}
        entries = self.record.entries
        self.record.entries = [entry for entry in entries if seed_of_row(entry) not in unfinished]
        self.record.shelved += [entry for entry in entries if seed_of_row(entry) in unfinished]
        self._note(
            f"The time limit left {len(self._waiting)} trials undone. Run it again to finish them."
        )

    def _next_ready(
        self, slots: int, workers: int | None = None, kind: str | None = None
    ) -> Open | None:
        self._slots = max(self._slots, slots)
        while not self._must_stop:
            for waiting in list(self._waiting.values()) if self._failed_stages else ():
                if failure := self._failed_stages.get(waiting.stage_id):
                    self._end(self._waiting.pop(waiting.trial.id), failure.status, failure.reason)
            if not self._advance_searches(slots):
                free = (w for w in self._waiting.values() if w.stage_id not in self._running)
                ready = (
                    w
                    for w in free
                    if workers in (None, w.job.workers) and kind in (None, w.job.kind)
                )
                priority = Open.priority_in_a_hurry if self.clock.has_limit else Open.priority
                return min(ready, key=priority, default=None)
        return None

    def _advance_searches(self, slots: int) -> bool:
        # Rounded up, so that the folds together can fill every slot.
        each = -(-slots // max(1, sum(not fold.concluded for fold in self._folds.values())))
        has_time = not self.clock.has_limit or self._has_time_to_search()
        planned = [pair for fold in self._folds.values() for pair in fold.advance(each, has_time)]
        for entry, trial in planned:
            self._admit(entry, trial)
        return bool(planned)

    def _has_time_to_search(self) -> bool:
        sweep = self.plan.sweep
        searching = sum(not fold.concluded for fold in self._folds.values())
        ranked = sum(waiting.entry.role != "search" for waiting in self._waiting.values())
        ranked += searching * sweep.finalists * sweep.seeds
        return self.clock.allows_search_trial(ranked, self._slots)

    def _admit(self, entry: Entry, trial: Trial) -> None:
        if trial.id in self._known:  # a finalist that is also the baseline
            return
        self._known.add(trial.id)
        self.record.entries.append(entry)
        for note in trial.record("waiting").notes:
            self._note(f"Target {entry.target}: {note}" if entry.target else note)

        earlier = self.store.trial(trial.id)
        # A pruned trial stays pruned, even if something else has since finished it.
        if entry.status == "pruned" or (earlier and earlier.status in ("finished", "diverged")):
            record = earlier or trial.record("pruned")
            if entry.role == "search":
                self._folds[entry.target].replay(entry, record, trial)
            self._settle(entry, record)
        else:
            entry.status, entry.error = "waiting", ""
            self._waiting[trial.id] = Open(trial, Job.next_of(trial, self.store), entry=entry)

    def _advance_past(self, done: Open) -> None:
        """After a stage: its trial ends or waits for the next one, as do others that share it."""
        stage = done.stage_id
        if result := self.store.result(done.trial.id):
            # An evaluation of stored weights says nothing of how long a new trial takes.
            self.clock.add_trial(max(time.monotonic() - done.started, result.seconds))
            self._settle(self._running.pop(stage).entry, result)
        else:
            self._suspend(done, "waiting")
        for waiting in self._waiting.values():
            if waiting.stage_id == stage:
                waiting.job = Job.next_of(waiting.trial, self.store)
        if time.monotonic() - self._tidied > SECONDS_BETWEEN_TIDYING:
            self._tidy(None)

    def _suspend(self, running: Open, status: Status) -> None:
        self._waiting[running.trial.id] = self._running.pop(running.stage_id)
        running.entry.status = running.record.status = status
        self._notify(running.entry, running.record)
        with self._stopping_if_the_store_fails():
            self.store.save_trial(running.record)

    def _end(self, ended: Open, status: Status, error: str = "") -> None:
        ended.record.status, ended.record.error = status, error
        self._settle(ended.entry, ended.record)
        self._save(now=True)
        self.store.save_trial(ended.record)
        if status != "failed":  # a failed trial is tried again, from where it was
            self.store.delete_checkpoints(ended.stage_id)

    def _settle(self, entry: Entry, record: TrialRecord) -> None:
        if entry.status != "pruned":
            entry.status, entry.error = record.status, record.error
            entry.metrics, entry.seconds = record.metrics, record.seconds
            entry.pretraining_seconds = record.pretraining_seconds
        if entry.role == "search":
            self._folds[entry.target].close(entry)
        self._notify(entry, record)

    def _give_up_if_all_fail(self) -> None:
        reasons = [f.reason for f in self._failures if f.status == "failed"]
        worked = any(entry.status in ("finished", "pruned") for entry in self.record.entries)
        if not worked and len(reasons) >= FAILURES_BEFORE_GIVING_UP and len(set(reasons)) == 1:
            self.fatal_error = f"Every trial fails alike. {reasons[0]}"

    def _save(self, now: bool = False) -> None:
        """The record is written whole, so a large one waits longer, even when it is urgent."""
        size = max(1, len(self.record.entries) / ENTRIES_SAVED_AT_ONCE)
        if (now and size == 1) or time.monotonic() - self._saved > SECONDS_BETWEEN_SAVES * size:
            self.store.save_sweep(self.record)
            self._saved = time.monotonic()

    def _tidy(self, keep: int | None) -> None:
        self.store.delete_weights(expendable(self.store, self.record, keep))
        self._tidied = time.monotonic()

    @contextmanager
    def _stopping_if_the_store_fails(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self.fatal_error = self.fatal_error or str(error)

    def _find(self, job: Job) -> Open:
        return next(running for running in self._running.values() if running.trial.id == job.trial)

    def _note(self, note: str) -> None:
        if note not in self.record.notes:
            self.record.notes.append(note)

    def _notify(self, entry: Entry, record: TrialRecord, progress: Progress | None = None) -> None:
        for watch in self.watchers:
            watch(entry, record, progress)
