"""What a sweep shows on stderr: its plan, and then its progress."""

from contextlib import ExitStack

from rich.progress import TaskID

from raysweep.console import progress_bars, stderr
from raysweep.leaderboard import run_name
from raysweep.search.agenda import Agenda
from raysweep.search.devices import Devices
from raysweep.search.forecast import Forecast
from raysweep.search.space import Search
from raysweep.store.records import Entry, TrialRecord
from raysweep.training.loop import Progress

DAY = 24 * 3600


def print_plan(agenda: Agenda, forecast: Forecast, devices: Devices) -> None:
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
    name = agenda.record.name
    lines = {
        "Run": f"{name}. Earlier runs of {plan.name} stay in `raysweep list`"
        if name != plan.name
        else "",
        "Data": f"{config.source}: {sizes}",
        "Read from": f"\n{'':13}".join(example.data.how_read()),
        "Network": f"{config.model.backbone} from {start}, {last.schedule.epochs} epochs",
        "Method": method + (", beside a baseline" if sweep.baseline is not None else ""),
        "Targets": ", ".join(dict.fromkeys(entry.target for entry in agenda.record.entries)),
        "Selects on": ", ".join(sweep.objectives),
        "Trainings": f"{forecast.trainings} to run ({done} of {forecast.trials} trials are done)",
        "Devices": f"{devices}, {slots} at a time",
    }
    seconds = forecast.seconds(devices) if forecast.trainings and not devices.on_cluster else 0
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
            "Or use GPUs, here or with `ray up cluster.yaml`.",
            style="yellow",
        )


def _duration(seconds: float) -> str:
    for unit, length in (("days", DAY), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(2, seconds):.0f} seconds"


class SweepDisplay(ExitStack):
    """A bar for the sweep and for each running trial, and a line for each that ends."""

    def __init__(self, agenda: Agenda, trials: int) -> None:
        super().__init__()
        self._objectives, self._trials = agenda.record.objectives, trials
        self._ended = sum(entry.status != "waiting" for entry in agenda.record.entries)
        self._bars = self.enter_context(progress_bars())
        self._overall = self._bars.add_task(agenda.record.name, total=trials, completed=self._ended)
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
