"""A simulated device. It imports no torch, so that 64 of them fit on a laptop."""

import json
import os
import pickle
import time

from ray import tune

from raysweep.store.records import StageRecord

SECONDS_PER_EPOCH = 0.6  # a 100-epoch trial in a minute


class Sleeper(tune.Trainable):
    """Stands in for our trainable. A job is a stage's id, its epochs and its trial's result."""

    def setup(self, config, store, **_):
        self._store = store
        self.reset_config(config)

    def reset_config(self, config):
        self._results = self._run(*pickle.loads(config["job"]))
        return True

    def step(self):
        return next(self._results)

    def _run(self, stage, epochs, result):
        for epoch in range(1, epochs + 1):
            started = time.time()
            time.sleep(SECONDS_PER_EPOCH)
            with (self._store.local / f"{os.getpid()}.busy").open("a") as log:
                print(json.dumps([started, time.time()]), file=log)
            yield result.metrics | {"epoch": epoch, "epochs": epochs, "ends_epoch": True}
        trained = StageRecord(
            curves={}, epoch=1, trained_on=[], watched="", seconds=1, provenance={}
        )
        self._store.save_stage(stage, trained, b"")
        self._store.save_trial(result)
        yield {"done": True, "ends_epoch": False, "failure": None}
