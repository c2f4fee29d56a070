"""The sweep command: the plan first, then live progress, and the leaderboard last."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import typer

from raysweep.cli.display import SweepDisplay, print_plan
from raysweep.cli.output import print_leaderboard
from raysweep.console import JOB_VARIABLE, stderr
from raysweep.errors import InputError
from raysweep.provenance import code_version
from raysweep.search.agenda import Agenda
from raysweep.search.connection import private_ray, send_users_code
from raysweep.search.devices import Devices
from raysweep.search.forecast import Forecast
from raysweep.search.nodes import check_machines, joined_cluster
from raysweep.search.plan import Plan
from raysweep.search.tuning import work_through
from raysweep.store.lock import naming_lock, only_driver
from raysweep.store.records import Entry, SweepRecord, TrialRecord
from raysweep.tracking.mirror import Mirror, Snapshot
from raysweep.training.loop import Progress


def run_sweep(plan: Plan, address: str | None, dry_run: bool) -> None:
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
            return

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
            stderr.print("Stopping. The same command goes on from here.")
            raise typer.Exit(130) from None

    print_leaderboard(agenda.record)
    if agenda.fatal_error or not any(entry.status == "finished" for entry in agenda.record.entries):
        stderr.print(f"Error: {agenda.fatal_error or 'No trial finished'}.", style="red")
        stderr.print("Once that is mended, the same command goes on from here.")
        raise typer.Exit(1)
    stderr.print(f"Results are in {store}. Browse them with `raysweep ui`.")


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
