"""A simulated device. It imports no torch, so that 64 of them fit on a laptop."""

import json
import os
import pickle
import time
from types import SimpleNamespace

from ray import tune

from raysweep.store.records import StageRecord

SECONDS_PER_EPOCH = 0.6  # a 100-epoch trial in a minute


class Sleeper(tune.Trainable):
    """Stands in for our runner. A job is a stage's id, its epochs and its trial's result."""

    def setup(self, config, store, **_):
        self._store = store
        self.reset_config(config)

    def reset_config(self, config):
        self.assign(config["jobs"], [])
        return True

    def assign(self, added, dropped):
        for trial, job in added.items():
            self._trial, self._reports = trial, self._run(*pickle.loads(job))

    def step(self):
        outcomes = {self._trial: next(self._reports, None)}
        return {"report": SimpleNamespace(outcomes=outcomes, width=1)}

    def _run(self, stage, epochs, result):
        for epoch in range(1, epochs + 1):
            started = time.time()
            time.sleep(SECONDS_PER_EPOCH)
            with (self._store.local / f"{os.getpid()}.busy").open("a") as log:
                print(json.dumps([started, time.time()]), file=log)
            yield epoch, epochs, result.metrics
        trained = StageRecord(
            curves={}, epoch=1, trained_on=[], watched="", seconds=1, provenance={}
        )
        self._store.save_stage(stage, trained, b"")
        self._store.save_trial(result)
