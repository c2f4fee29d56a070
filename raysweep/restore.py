"""A finished trial brought back from the store, with its data and its trained networks."""

from dataclasses import dataclass
from functools import cached_property

from raysweep.config import Config
from raysweep.data.library import Library
from raysweep.errors import InputError
from raysweep.evaluation.inference import Inference
from raysweep.store import Store
from raysweep.store.records import TrialRecord
from raysweep.trial import Trial
from raysweep.usercode import run_file
from raysweep.world import World


def stored_config(record: TrialRecord) -> Config:
    try:
        config = Config().set(record.config)
        config.model.check()
    except InputError:  # it needs a task or a backbone from its sweep file
        run_file(record.places["sweep_file"])
        config = Config(origin=record.places["sweep_file"]).set(record.config)
    return config


@dataclass
class Restored:
    record: TrialRecord
    trial: Trial
    store: Store

    @classmethod
    def of(cls, trial_id: str, store: Store, data_root: str | None = None) -> "Restored":
        """Without `data_root`, the data is looked for where it was."""
        if not (record := store.result(trial_id)):
            raise InputError(f"There is no finished trial {trial_id} in {store}.")
        library = Library(data_root or record.places["data_root"], record.places["folder"])
        trial = Trial.plan(stored_config(record), library, store)
        if trial.data.fingerprints().items() - record.fingerprints.items():
            raise InputError(f"The data has changed since trial {trial_id}. See --data-root.")
        return cls(record, trial, store)

    @cached_property
    def inference(self) -> Inference:
        return self.stage(len(self.trial.stages) - 1)

    def stage(self, number: int) -> Inference:
        weights = self.store.weights(self.record.stages[number])
        return self.trial.stages[number].restore(weights, World())
