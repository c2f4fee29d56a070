"""The sweep command: the plan first, then live progress, and the leaderboard last."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

import typer
from filelock import FileLock, Timeout
from rich.progress import TaskID

from raysweep.cli.output import print_leaderboard
from raysweep.console import progress_bars, stderr
from raysweep.errors import InputError
from raysweep.leaderboard import describe
from raysweep.search.agenda import Agenda
from raysweep.search.cluster import Devices, existing_ray, private_ray
from raysweep.search.forecast import Forecast
from raysweep.search.plan import Plan
from raysweep.search.space import Search
from raysweep.search.tuning import work_through
from raysweep.store import Store
from raysweep.store.records import Entry, TrialRecord
from raysweep.tracking.mirror import Mirror, Snapshot
from raysweep.training.loop import Progress

DAY = 24 * 3600


def run_sweep(plan: Plan, address: str | None, dry_run: bool) -> None:
    store = plan.store
    address = None if address == "local" else address
    stderr.print(
        f"{plan.name} runs on {f'the Ray at {address}' if address else 'this machine'}",
        style="bold",
    )
    plan.check()
    with ExitStack() as stack:
        agenda = Agenda(plan)
        if not dry_run:
            store.prepare()
            stack.enter_context(_only_driver(store, plan.name))
            mirror = stack.enter_context(Mirror(store, plan.name, sole_writer=True))
            agenda.watchers.append(lambda *change: _mirror(mirror, plan.name, *change))
        agenda.load()
        forecast = Forecast.of(agenda)
        if address:
            stack.enter_context(existing_ray(address))
        devices = Devices.of_cluster() if address else Devices.here()
        devices.check(max(forecast.workers, default=1))
        _print_plan(agenda, forecast, devices, estimate=not address)
        if dry_run:
            return

        stack.callback(agenda.close)
        if agenda.workers_needed():
            if not address:
                stack.enter_context(private_ray(devices))
            agenda.watchers.append(stack.enter_context(_Display(agenda, forecast.trials)).show)
            try:
                work_through(agenda, devices, forecast.left)
            except KeyboardInterrupt:
                stderr.print("Stopping. The same command goes on from here.")
                raise typer.Exit(130) from None

    print_leaderboard(agenda.record)
    stderr.print(f"Results are in {store.root}. Browse them with `raysweep ui`.")
    if not any(entry.status == "finished" for entry in agenda.record.entries):
        stderr.print(f"No trial finished. {agenda.fatal_error}", style="red")
        raise typer.Exit(1)


def run_name(entry: Entry) -> str:
    # Without their sections, names fit MLflow's narrow column.
    brief = {key.rpartition(".")[2]: value for key, value in entry.settings.items()}
    settings = describe(brief if len(brief) == len(entry.settings) else entry.settings)
    settings = "baseline" if entry.role == "baseline" else settings
    parts = [settings, entry.target and f"target {entry.target}", f"seed {entry.seed}"]
    return ", ".join(filter(None, parts))


def _mirror(
    mirror: Mirror, sweep: str, entry: Entry, record: TrialRecord, progress: Progress | None
) -> None:
    if record.status != "waiting" and (progress is None or progress.metrics):
        mirror.show(Snapshot(run_name(entry), record, {"sweep": sweep, "role": entry.role}))


@contextmanager
def _only_driver(store: Store, name: str) -> Iterator[None]:
    lock = FileLock(store.root / "sweeps" / f".{quote(name, safe='')}.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{name} is already running. See it with `raysweep leaderboard`."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _print_plan(agenda: Agenda, forecast: Forecast, devices: Devices, estimate: bool) -> None:
    plan, sweep = agenda.plan, agenda.plan.sweep
    example = plan.examples[0] if plan.examples else plan.fixed[-1][1]
    sizes = ", ".join(f"{name} {len(images):,}" for name, images in example.data.sets().items())
    seeds = f"seed{'s' * (sweep.seeds > 1)} {', '.join(map(str, plan.seeds))}"
    if isinstance(plan.space, Search):
        method = (
            f"Optuna tries {sweep.trials} settings on seed {plan.base.run.seed}, "
            f"then the best {sweep.finalists} run again on {seeds}"
        )
    else:
        method = f"every cell of the grid, on {seeds}"
    done = forecast.trials - forecast.left
    slots = devices.slots(max(forecast.workers, default=1), forecast.left)
    config, last = example.config, example.stages[-1]
    start = "pretrained weights" if example.stages[0].start else "scratch"
    source = config.pretrain.source if last.is_pretraining else config.data.source
    lines = {
        "Data": f"{source}: {sizes}",
        "Network": f"{config.model.backbone} from {start}, {last.schedule.epochs} epochs",
        "Method": method + (", beside a baseline" if sweep.baseline is not None else ""),
        "Targets": ", ".join(dict.fromkeys(entry.target for entry in agenda.record.entries)),
        "Selects on": ", ".join(sweep.objectives),
        "Trainings": f"{forecast.trainings} to run ({done} of {forecast.trials} trials are done)",
        "Devices": f"{devices}, {slots} at a time",
    }
    seconds = forecast.seconds(devices) if estimate and forecast.trainings else 0
    if seconds:
        lines["Time"] = f"about {_duration(seconds)} of training, before any pruning"
    for title, text in lines.items():
        if text:
            stderr.print(f"  {title:<11}{text}")
    for note in agenda.record.notes:
        stderr.print(f"  {'Note':<11}{note}")
    if seconds > DAY:
        stderr.print(
            "That is over a day on this machine. To shrink it:\n"
            "  fewer trials or seeds   --trials 5 --seeds 1\n"
            "  a shorter schedule      --set train.epochs=5 (and pretrain.epochs)\n"
            "  fewer images            --set data.limit=5000\n"
            "  a smaller network       --set model.backbone=resnet32\n"
            "  just a look             --demo\n"
            "Or use GPUs, here or with --address.",
            style="yellow",
        )


def _duration(seconds: float) -> str:
    for unit, length in (("days", DAY), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(2, seconds):.0f} seconds"


class _Display(ExitStack):
    """A bar for the sweep and for each running trial, and a line for each that ends."""

    def __init__(self, agenda: Agenda, trials: int) -> None:
        super().__init__()
        self._objectives, self._trials = agenda.record.objectives, trials
        self._ended = sum(entry.status != "waiting" for entry in agenda.record.entries)
        self._bars = self.enter_context(progress_bars())
        self._overall = self._bars.add_task(agenda.plan.name, total=trials, completed=self._ended)
        self._running: dict[str, TaskID] = {}

    def show(self, entry: Entry, record: TrialRecord, progress: Progress | None) -> None:
        if progress:
            bar = self._running[entry.trial]
            self._bars.update(bar, completed=progress.epochs_done, total=progress.epochs)
        elif entry.status == "running":
            self._running[entry.trial] = self._bars.add_task(f"  {run_name(entry)}", total=None)
        else:
            if entry.trial in self._running:
                self._bars.remove_task(self._running.pop(entry.trial))
            if entry.status not in ("waiting", "killed"):
                self._announce(entry)

    def _announce(self, entry: Entry) -> None:
        self._ended += 1
        self._bars.advance(self._overall)
        scores = [f"{name} {entry.metrics[name]:.2f}" for name in self._objectives if entry.metrics]
        outcome = "  ".join(filter(None, [entry.status, *scores, entry.error]))
        stderr.print(f"[{self._ended}/{self._trials}] {run_name(entry)}: {outcome}")
