"""A finished trial brought back from the store."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from raysweep.config import Config
from raysweep.data.library import Library
from raysweep.data.splits import ImageSet
from raysweep.errors import InputError, MissingWeights, unknown
from raysweep.evaluation.inference import Inference
from raysweep.evaluation.scorer import Scorer
from raysweep.evaluation.scores.state import has_stored_state
from raysweep.models import USERS_BACKBONES
from raysweep.settings import Value
from raysweep.store import Store
from raysweep.store.records import TrialRecord
from raysweep.training.hardware import without_tf32
from raysweep.trial import Trial
from raysweep.usercode import run_file
from raysweep.world import World


def finished_trial(trial_id: str, store: Store) -> TrialRecord:
    if not (record := store.result(trial_id)):
        raise InputError(f"There is no finished trial {trial_id} in {store}.")
    return record


def stored_config(
    record: TrialRecord, sweep_file: Path | None = None, values: Mapping[str, Value] | None = None
) -> Config:
    """The trial's configuration, or just `values` of it. The sweep file runs only if it must."""
    values = record.config if values is None else values
    try:
        return _checked(Config().set(values), record)
    except InputError as error:
        if not (file := Path(sweep_file or record.places["sweep_file"])).is_file():
            place = f"{file} is gone" if file.name else "it was not defined in a sweep file"
            raise InputError(
                f"Trial {record.id} needs your own code, and {place}. {error}\n"
                "Name a file that defines it with --sweep."
            ) from None
    run_file(file)
    return _checked(Config(origin=str(file.resolve())).set(values), record)


def _checked(config: Config, record: TrialRecord) -> Config:
    # A library may have a model of the same name, which must not stand in for it.
    if record.has_own_backbone and config.model.backbone not in USERS_BACKBONES:
        raise InputError(f"The backbone {config.model.backbone} is not defined.")
    config.model.check()
    return config


def library_of(record: TrialRecord, data_root: str | None) -> Library:
    """Without `data_root`, the data is looked for where it was."""
    return Library(data_root or record.places["data_root"], record.places["folder"])


def with_its_splits(config: Config, record: TrialRecord, library: Library) -> Config:
    """`config`, such that it gives the images that the trial trained and validated on."""
    # A trial stored in format 1 kept the copies in its splits, as a benchmark does.
    for data in (config.data, replace(config.data, benchmark=True)):
        found = library.splits(data).fingerprints()
        if all(found.get(name) == record.fingerprints.get(name) for name in ("train", "val")):
            return replace(config, data=data)
    raise _data_has_changed(record)


def evaluated_weights(record: TrialRecord, store: Store) -> tuple[bytes, bytes | None]:
    """The weights that gave the trial's figures, and its detector's state if it has stored one."""
    try:
        weights, stage = store.weights(record.stages[-1]), store.stage(record.stages[-1])
        if stage and stage.checksum != record.checksum:
            raise MissingWeights(f"The weights of trial {record.id} have been trained anew.")
        has_detector = record.exports_alone and has_stored_state(str(record.config["ood.score"]))
        return weights, store.detector(record) if has_detector else None
    except MissingWeights as error:
        again = store.command_to_train(record.id)
        raise MissingWeights(f"{error} To get the model back, run: {again}") from None


class Outputs(NamedTuple):
    """What a classifier makes of a set of images. Every array has one row for each image."""

    names: np.ndarray  # each image's file, or its place in a table
    labels: np.ndarray  # positions in the trial's classes, or -1 in an OOD set
    domains: np.ndarray  # names, which are empty if the data has no domains
    logits: np.ndarray  # [N, classes]
    features: np.ndarray  # [N, width]
    scores: dict[str, np.ndarray]  # every OOD score that the trial reports; higher means known


@dataclass
class Restored:
    """With its data and its trained networks."""

    record: TrialRecord
    trial: Trial
    store: Store

    @classmethod
    def of(cls, trial_id: str, store: Store, data_root: str | None = None) -> "Restored":
        record = finished_trial(trial_id, store)
        config, library = stored_config(record), library_of(record, data_root)
        if record.classifies and not record.exports_alone:
            config = with_its_splits(config, record, library)
        trial = Trial.plan(config, library, store)
        if trial.data.fingerprints().items() - record.fingerprints.items():
            raise _data_has_changed(record)
        return cls(record, trial, store)

    @cached_property
    def inference(self) -> Inference:
        weights, _ = evaluated_weights(self.record, self.store)
        return self.trial.stages[-1].restore(weights, World())

    def stage(self, number: int) -> Inference:
        weights = self.store.weights(self.record.stages[number])
        return self.trial.stages[number].restore(weights, World())

    def outputs(self, images: str = "test") -> Outputs:
        """For one of the trial's sets: "train", "val", "test", "ood/<name>" or "ood_val/<name>"."""
        if not self.record.classifies:
            raise InputError(f"Trial {self.record.id} has no classifier, so it has no outputs.")
        sets = self.trial.data.sets()
        if images not in sets:
            raise unknown("set of images", images, sets)
        chosen = sets[images]
        with without_tf32():
            scored = self._scorer.over(self.inference, chosen, with_features=True)
        return Outputs(
            names=_names(chosen),
            labels=chosen.labels.copy(),
            domains=np.array(chosen.domain_names)[chosen.domains],
            logits=scored.logits.numpy(),
            features=scored.features.numpy(),
            scores={name: values.numpy() for name, values in scored.scores.items()},
        )

    @cached_property
    def _scorer(self) -> Scorer:
        trial = self.trial
        return Scorer.fit(self.inference, trial.data.train, trial.config.ood, every_score=True)


def _names(images: ImageSet) -> np.ndarray:
    assert images.dataset
    # The dataset gives names in its own order, whatever the order of the rows.
    rows, places = np.unique(images.rows, return_inverse=True)
    return np.array(images.dataset.names(rows))[places]


def _data_has_changed(record: TrialRecord) -> InputError:
    return InputError(f"The data has changed since trial {record.id}. See --data-root.")
