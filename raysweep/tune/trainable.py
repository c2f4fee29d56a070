"""One stage of one trial as a Tune trainable. It runs in a worker, which Tune reuses."""

import io
import pickle
import time
import traceback
from collections.abc import Generator
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from ray import cloudpickle, tune

from raysweep.data.library import Library
from raysweep.errors import StoreError
from raysweep.store import Store
from raysweep.training.loop import SECONDS_BETWEEN_TICKS, Progress
from raysweep.trial.job import Failure, Job
from raysweep.utils.distributed import World

Result = dict[str, Any]

# What Tune, and so any callback, may see. `oracle/` metrics are of test images.
VISIBLE = ("train/", "val/")


@dataclass(frozen=True)
class PickledJob:
    """Pickled apart, so that a job which cannot be loaded in a worker fails with its reason."""

    content: bytes = field(repr=False)


def tune_config(job: Job) -> dict[str, Any]:
    """The trial's dotted settings, its id, the stage's number, and the job itself."""
    own = {"trial": job.trial, "stage": job.stage, "job": PickledJob(cloudpickle.dumps(job))}
    return job.config.effective() | own


def progress_in(result: Result) -> Progress:
    metrics = _visible(result) if result["ends_epoch"] else None
    return Progress(result["epoch"], result["epochs"], metrics)


class StageTrainable(tune.Trainable):
    """A step lasts until an epoch ends, or until it is time to show progress."""

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], library: Library, store: Store, resources: dict[str, float]
    ) -> None:
        self._library, self._store, self._resources = library, store, resources
        torch.set_num_threads(max(1, int(resources["CPU"])))
        self._begin(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._begin(new_config)
        return True

    def step(self) -> Result:
        output = io.StringIO()
        try:
            with redirect_stdout(output), redirect_stderr(output):
                return self._advance()
        except Exception as error:
            output.write(traceback.format_exc())
            # After a device's error nothing in this process can use it, so Tune must replace it.
            if isinstance(error, torch.AcceleratorError):
                raise
            return {"done": True, "ends_epoch": False, "failure": Failure.of(error)}
        finally:
            if output.tell():
                with suppress(StoreError):  # the driver finds out for itself
                    self._store.add_to_log(self._trial, output.getvalue())

    def cleanup(self) -> None:
        """Closing a pruned trial's generator lets its Ray Train workers leave."""
        self._reports.close()

    def _begin(self, config: dict[str, Any]) -> None:
        self._trial, self._reports = config["trial"], self._run(config["job"])
        self._last: Result = {}

    def _run(self, pickled: PickledJob) -> Generator[Progress, None, None]:
        job: Job = pickle.loads(pickled.content)
        if job.workers == 1:
            yield from job.run(self._library, self._store, World())
            return
        from raysweep.tune.workers import run_on_workers

        yield from run_on_workers(job, self._library, self._store, self._resources)

    def _advance(self) -> Result:
        deadline = time.monotonic() + SECONDS_BETWEEN_TICKS
        for progress in self._reports:
            if progress.metrics or time.monotonic() > deadline:
                self._last |= _visible(progress.metrics or {})
                self._last |= {"epoch": progress.epochs_done, "epochs": progress.epochs}
                return self._last | {"ends_epoch": bool(progress.metrics)}
        # The trial is ranked by the epoch that it kept, scored again in float32.
        record = self._store.result(self._trial)
        final = _visible(record.metrics) if record else {}
        return self._last | final | {"done": True, "ends_epoch": False, "failure": None}


def _visible(metrics: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if name.startswith(VISIBLE)}
