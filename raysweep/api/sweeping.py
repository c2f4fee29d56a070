"""Running a sweep: the plan first, and then live progress, both on stderr."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from raysweep.api.display import SweepDisplay, print_plan
from raysweep.api.own_code import with_current_code
from raysweep.api.results import Location, SweepResult
from raysweep.console import JOB_VARIABLE, stderr
from raysweep.data.library import Library
from raysweep.errors import InputError, SweepFailed
from raysweep.provenance import code_version
from raysweep.search.agenda import Agenda
from raysweep.search.clock import Clock, seconds_in
from raysweep.search.connection import private_ray, ray_address, send_users_code
from raysweep.search.definition import SweepDefinition
from raysweep.search.devices import Devices
from raysweep.search.forecast import Forecast
from raysweep.search.nodes import check_machines, joined_cluster
from raysweep.search.plan import Plan
from raysweep.search.tuning import work_through
from raysweep.store import Store
from raysweep.store.lock import naming_lock, only_driver
from raysweep.store.records import Entry, SweepRecord, TrialRecord
from raysweep.store.runs import check_name
from raysweep.tracking.mirror import Mirror, Snapshot
from raysweep.training.loop import Progress


@dataclass(frozen=True)
class Ending:
    record: SweepRecord
    was_interrupted: bool = False
    error: str = ""

    def raise_if_failed(self) -> None:
        if self.error:
            raise SweepFailed(f"{self.error}.\nOnce that is mended, the sweep goes on from here.")


def run_from_python(
    sweep: SweepDefinition,
    name: str,
    store: Location,
    time_limit: float | str | None,
    data_root: Location,
    address: str | None,
) -> SweepResult:
    check_name(name)
    clock = Clock() if time_limit is None else Clock(seconds_in(time_limit))
    sweep = replace(sweep, config=with_current_code(sweep.config))
    plan = Plan(name, sweep, Library(data_root), Store(store), clock=clock)
    ending = run_sweep(plan, ray_address(address), dry_run=False)
    ending.raise_if_failed()
    return SweepResult(ending.record, plan.store, data_root)


def run_sweep(plan: Plan, address: str | None, dry_run: bool) -> Ending:
    store = plan.store
    if os.environ.get(JOB_VARIABLE, code_version()["source"]) != code_version()["source"]:
        stderr.print(
            "The cluster has another version of raysweep. `ray up` sends it this one.",
            style="yellow",
        )
    plan.check()
    with ExitStack() as stack:
        if dry_run:
            (agenda := Agenda(plan)).load()
        else:
            store.prepare()
            with naming_lock(store):
                name = (agenda := Agenda(plan)).record.name
                stack.enter_context(only_driver(store, name))
                mirror = stack.enter_context(Mirror(store, name, sole_writer=True))
                agenda.watchers.append(partial(_mirror, mirror, agenda.record))
                agenda.load()
                if name not in store.sweep_names():
                    stack.enter_context(_forgotten_if_refused(agenda))
                store.save_sweep(agenda.record)
        forecast = Forecast.of(agenda)
        devices = stack.enter_context(joined_cluster(address)) if address else Devices.here()
        most_workers = max(forecast.workers, default=1)
        devices.check(most_workers)
        print_plan(agenda, forecast, devices)
        if dry_run:
            return Ending(agenda.record)

        if busy := agenda.workers_needed():
            send_users_code(plan.base.origin)
            if address:
                check_machines(agenda.waiting_trials(), plan.library, store)
            else:
                stack.enter_context(private_ray(devices, for_train=most_workers > 1))
            agenda.watchers.append(stack.enter_context(SweepDisplay(agenda, forecast.trials)).show)
        stack.callback(mirror.show_board, agenda.record, now=True)
        stack.callback(agenda.close)
        try:
            if busy:
                work_through(agenda, devices, forecast.left)
        except KeyboardInterrupt:
            stderr.print("Stopping. Run it again to go on from here.")
            return Ending(agenda.record, was_interrupted=True)
    return Ending(agenda.record, error=agenda.fatal_error or _why_nothing_finished(agenda))


def _why_nothing_finished(agenda: Agenda) -> str:
    if any(entry.status == "finished" for entry in agenda.record.entries):
        return ""
    if agenda.clock.has_run_out:
        return "No trial finished within the time limit"
    errors = (entry.error for entry in agenda.record.entries if entry.error)
    return ": ".join(filter(None, ["No trial finished", next(errors, "")]))


@contextmanager
def _forgotten_if_refused(agenda: Agenda) -> Iterator[None]:
    """A new run that cannot start must not become the latest of its name."""
    before = [entry.status for entry in agenda.record.entries]
    try:
        yield
    except InputError:
        if [entry.status for entry in agenda.record.entries] == before:
            agenda.store.delete_sweep(agenda.record.name)
        raise


def _mirror(
    mirror: Mirror, sweep: SweepRecord, entry: Entry, record: TrialRecord, progress: Progress | None
) -> None:
    if record.status != "waiting" and (progress is None or progress.metrics):
        mirror.show(Snapshot.of(sweep.name, entry, record))
        mirror.show_board(sweep)
