"""Running one trial. On one device it trains in this process, so a debugger works."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

from raysweep.api.own_code import with_current_code
from raysweep.api.results import Location, TrialResult
from raysweep.config import Config
from raysweep.console import progress_bars, stderr
from raysweep.data.library import Library
from raysweep.errors import MissingWeights, StoreError
from raysweep.restore import evaluated_weights
from raysweep.search.job import Attempt, Failure, Job
from raysweep.store import Store
from raysweep.store.records import TrialRecord
from raysweep.tracking.mirror import Mirror, Snapshot, single_experiment
from raysweep.training.loop import Progress
from raysweep.trial import Trial
from raysweep.world import World

TRIES_PER_STAGE = 4


def run_trial(config: Config, store: Location = None, *, data_root: Location = None) -> TrialResult:
    """Train and evaluate one configuration, unless the store has its result."""
    results = Store(store)
    record = finish_trial(with_current_code(config), Library(data_root), results, address=None)
    return TrialResult(record, results, data_root)


def finish_trial(
    config: Config, library: Library, store: Store, address: str | None
) -> TrialRecord:
    if len(targets := config.targets(library)) > 1:
        stderr.print(f"Holding out {targets[0]}. Choose another with --set data.target=NAME.")
        config = config.set({"data.target": targets[0]})
    trial = Trial.plan(config, library, store)
    store.prepare()
    store.save_single(trial.id)
    chain = " → ".join(stage.label for stage in trial.stages)
    name = f"{chain} on {config.source}, seed {config.run.seed}"
    stderr.print(f"Trial {trial.id}: {name}", style="bold")
    stderr.print("Read from " + "\n  ".join(trial.data.how_read()))
    for note in trial.record("waiting").notes:
        stderr.print(f"Note: {note}")
    if (result := _result_with_weights(trial, store)) is None and store.result(trial.id):
        stderr.print("Its weights are gone or damaged, so it runs again.")
    with Mirror(store, single_experiment(trial.record("waiting"))) as mirror:
        for _ in range(TRIES_PER_STAGE * len(trial.stages)):
            if result:
                mirror.show(Snapshot(name, result))
                return result
            attempt = Attempt(trial, Job.next_of(trial, store))
            reports = _reports(attempt, library, store, address)
            with suppress(MissingWeights):  # the next round trains them
                _follow(attempt, reports, store, lambda record: mirror.show(Snapshot(name, record)))
            result = _result_with_weights(trial, store)
    raise StoreError(f"The weights of trial {trial.id} keep vanishing from {store}.")


def _result_with_weights(trial: Trial, store: Store) -> TrialRecord | None:
    if result := store.result(trial.id):
        with suppress(MissingWeights):
            evaluated_weights(result, store)
            return result
    return None


def _follow(
    attempt: Attempt, reports: Iterator[Progress], store: Store, show: Callable[[TrialRecord], None]
) -> None:
    label, record = attempt.trial.stages[attempt.job.stage].label, attempt.record
    attempt.begin(store)
    show(record)
    try:
        with progress_bars() as bars:
            bar = bars.add_task(label, total=None)
            for progress in reports:
                attempt.note(progress, store)
                bars.update(bar, completed=progress.epochs_done, total=progress.epochs)
                if progress.metrics:
                    show(record)
                    stderr.print(_epoch_line(label, progress))
    except BaseException as error:
        failure = Failure.of(error)
        record.status, record.error = failure.status, failure.reason
        show(record)
        store.save_trial(record)
        raise


def _reports(
    attempt: Attempt, library: Library, store: Store, address: str | None
) -> Iterator[Progress]:
    job = attempt.job
    if job.workers == 1 and not address:
        yield from job.run(library, store, World())
        return
    from raysweep.search.connection import private_ray, send_users_code
    from raysweep.search.devices import Devices
    from raysweep.search.nodes import check_machines, joined_cluster
    from raysweep.search.workers import run_on_workers

    with ExitStack() as stack:
        devices = stack.enter_context(joined_cluster(address)) if address else Devices.here()
        devices.check(job.workers)
        send_users_code(job.config.origin)
        if address:
            check_machines([attempt.trial], library, store)
        else:
            stack.enter_context(private_ray(devices, for_train=True))
        yield from run_on_workers(job, library, store, devices.per_worker(job.workers, 1))


def _epoch_line(label: str, progress: Progress) -> str:
    metrics = progress.metrics or {}
    shown = [name for name in metrics if name == "train/loss" or name.startswith("val/")]
    figures = "  ".join(f"{name} {metrics[name]:.4g}" for name in shown)
    return f"{label}, epoch {progress.epochs_done:g}/{progress.epochs}  {figures}"
