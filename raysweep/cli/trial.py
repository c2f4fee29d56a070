"""The trial command. On one device it trains in this process, so a debugger works."""

import json
from collections.abc import Iterator
from dataclasses import replace

from raysweep.cli.output import print_table
from raysweep.config import Config
from raysweep.console import progress_bars, stderr
from raysweep.data.library import Library
from raysweep.leaderboard.table import heading
from raysweep.search.job import Failure, Job, extend_curves
from raysweep.store import Store
from raysweep.store.records import TrialRecord
from raysweep.tracking.mirror import Mirror, Snapshot
from raysweep.training.loop import Progress
from raysweep.trial import Trial
from raysweep.world import World


def run_trial(config: Config, library: Library, store: Store, demo: bool, as_json: bool) -> None:
    targets = library.targets(config.data) if config.train_tasks() else []
    if len(targets) > 1:
        stderr.print(f"Holding out {targets[0]}. Choose another with --set data.target=NAME.")
        config = config.set({"data.target": targets[0]})
    trial = Trial.plan(config, library, store)
    store.prepare()
    source = config.data.source if config.train_tasks() else config.pretrain.source
    chain = " → ".join(stage.label for stage in trial.stages)
    name = f"{chain} on {source}, seed {config.run.seed}"
    stderr.print(f"Trial {trial.id}: {name}", style="bold")
    with Mirror(store, "trials-demo" if demo else "trials") as mirror:
        live = Snapshot(name, trial.record("running"))
        while not (result := store.result(trial.id)):
            _run_next_stage(trial, library, store, mirror, live)
        mirror.show(Snapshot(name, result))
    _print_result(result, as_json)


def _run_next_stage(
    trial: Trial, library: Library, store: Store, mirror: Mirror, live: Snapshot
) -> None:
    job = Job.next_of(trial, store)
    label = trial.stages[job.stage].label
    store.save_trial(live.record)
    mirror.show(live)
    try:
        with progress_bars() as bars:
            bar = bars.add_task(label, total=None)
            for progress in _reports(job, library, store):
                bars.update(bar, completed=progress.epochs_done, total=progress.epochs)
                if progress.metrics:
                    extend_curves(live.record, progress, trial.curve_prefix(job.stage))
                    mirror.show(live)
                    stderr.print(_epoch_line(label, progress))
    except BaseException as error:
        failure = Failure.of(error)
        record = replace(live.record, status=failure.status, error=failure.reason)
        mirror.show(replace(live, record=record))
        store.save_trial(record)
        raise


def _reports(job: Job, library: Library, store: Store) -> Iterator[Progress]:
    if job.workers == 1:
        yield from job.run(library, store, World())
        return
    from raysweep.search.cluster import Devices, private_ray, send_users_code
    from raysweep.search.workers import run_on_workers

    devices = Devices.here()
    devices.check(job.workers)
    send_users_code(job.config.origin)
    with private_ray(devices):
        yield from run_on_workers(job, library, store, devices.per_worker(job.workers, 1))


def _epoch_line(label: str, progress: Progress) -> str:
    metrics = progress.metrics or {}
    shown = [name for name in metrics if name == "train/loss" or name.startswith("val/")]
    figures = "  ".join(f"{name} {metrics[name]:.4g}" for name in shown)
    return f"{label}, epoch {progress.epochs_done:g}/{progress.epochs}  {figures}"


def _print_result(result: TrialRecord, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"id": result.id, "config": result.config, "metrics": result.metrics}))
    else:
        # OOD metrics with four parts are those of the scores that were not chosen.
        main = [n for n in result.metrics if not (n.startswith("ood/") and n.count("/") == 3)]
        print_table(["metric", "value"], [[heading(n), f"{result.metrics[n]:.2f}"] for n in main])
    for note in result.notes:
        stderr.print(f"Note: {note}")
