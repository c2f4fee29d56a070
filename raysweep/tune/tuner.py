"""Running a sweep's stages under Ray Tune."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from ray import tune

from raysweep.cluster.devices import Devices
from raysweep.sweep.scheduler import Scheduler
from raysweep.tune.searcher import LostWorkers, PruningStopper, StageSearcher
from raysweep.tune.trainable import Result, StageTrainable
from raysweep.utils.console import stderr
from raysweep.utils.environment import variables

# The store is our record and we draw the progress, so Tune keeps and prints nothing.
QUIET_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def work_through(scheduler: Scheduler, devices: Devices, trials: int) -> None:
    """Run stages until the scheduler has none, with a new Tuner for each change of worker count.

    Tune does not count Train's workers, so stages of unlike size under one Tuner could deadlock.
    """
    most_on_a_gpu = devices.pack(scheduler.plan.base.train.pack, trials)
    while workers := scheduler.workers_needed():
        devices.check(workers)
        pack = most_on_a_gpu if workers == 1 else 1  # NCCL refuses two ranks on one GPU
        slots = devices.slots(workers, trials, pack)
        searcher = StageSearcher(scheduler, devices, workers, slots, pack)
        _fit(searcher, devices.per_worker(workers, slots, pack), workers, slots)
        if searcher.is_overcrowded:
            most_on_a_gpu = pack // 2
            stderr.print(f"{pack} trials do not fit on a GPU. Going on with {most_on_a_gpu}.")


def _fit(searcher: StageSearcher, resources: dict[str, float], workers: int, slots: int) -> None:
    plan = searcher.scheduler.plan
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # its errors go to the trials' logs
    trainable = tune.with_parameters(
        StageTrainable, library=plan.library, store=plan.store, resources=resources
    )
    # With several workers, the Tune actor only waits for them and must leave them the devices.
    own = resources if workers == 1 else {"CPU": 0, "memory": 1e6}
    with (
        tempfile.TemporaryDirectory(prefix="raysweep-") as scratch,
        variables(**QUIET_TUNE, TUNE_MAX_PENDING_TRIALS_PG=str(slots)),
        _seeing_epochs_only(plan.sweep.callbacks),
    ):
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([own])),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                stop=PruningStopper(searcher),
                callbacks=[LostWorkers(searcher), *plan.sweep.callbacks],
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


@contextmanager
def _seeing_epochs_only(callbacks: Sequence[Any]) -> Iterator[None]:
    """Users' callbacks get one result for each epoch, and none of those that move progress bars."""
    for callback in callbacks:
        callback.on_trial_result = partial(_pass_on_epochs, callback.on_trial_result)
    try:
        yield
    finally:
        for callback in callbacks:
            del callback.on_trial_result


def _pass_on_epochs(hook: Callable[..., None], *, result: Result, **others: Any) -> None:
    if result["ends_epoch"]:
        hook(result=result, **others)
