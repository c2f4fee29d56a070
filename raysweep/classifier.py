"""A finished trial's classifier and OOD score, rebuilt from the store."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from raysweep.config import Config
from raysweep.data.pixels import Pixels
from raysweep.data.settings import WITHHELD
from raysweep.data.splits import ImageSet, Splits
from raysweep.errors import InputError
from raysweep.evaluation.inference import Inference
from raysweep.evaluation.metrics import accuracies, known_threshold
from raysweep.evaluation.probe import probe_logits
from raysweep.evaluation.scores import Scorer
from raysweep.models.network import Network
from raysweep.restore import evaluated_weights, library_of, stored_config, with_its_splits
from raysweep.store import Store
from raysweep.store.records import History, TrialRecord
from raysweep.training.stage import Stage
from raysweep.world import World

# As a share of the largest logit. A GPU's convolutions round to about a thousandth.
PROBE_TOLERANCE = 0.02


@dataclass(frozen=True)
class Classifier:
    record: TrialRecord
    config: Config  # only what the network and its input depend on
    scorer: Scorer
    threshold: float | None  # None if the trial had no validation data
    history: History

    @classmethod
    def of(
        cls, record: TrialRecord, store: Store, data_root: str | None, sweep_file: Path | None
    ) -> "Classifier":
        if not record.classifies:
            raise InputError(f"Trial {record.id} has no classifier. Use it as model.weights.")
        weights, detector = evaluated_weights(record, store)
        config = _model_config(record, sweep_file)
        network = _network(config, record, safetensors.torch.load(weights))
        if record.exports_alone:
            _check_logits(network, config, record)
            state = safetensors.torch.load(detector) if detector else {}
            scorer, threshold = Scorer.restore(network, config.ood, state), record.threshold
        else:
            scorer, threshold = _from_data(network, config, record, data_root)
        stage = store.stage(record.stages[-1])
        assert stage
        history = store.history(replace(stage, classes=stage.classes or record.classes))
        return cls(record, config, scorer.cpu().eval(), threshold, history)


def _model_config(record: TrialRecord, sweep_file: Path | None) -> Config:
    """Without the pretext tasks, which may be the user's own and play no part in predicting."""
    objective = record.config["train.objective"]
    sections = ("data", "model", "ood", objective)
    values = {k: v for k, v in record.config.items() if k.partition(".")[0] in sections}
    tasks = "rotation" if record.config["ood.score"] == "rotations" else "none"
    values |= {"train.objective": objective, "train.tasks": tasks}
    return stored_config(record, sweep_file, values)


def _network(config: Config, record: TrialRecord, state: dict[str, Tensor]) -> Network:
    # Whatever heads take from the training images is in their state, so any will do here.
    rows = np.arange(len(record.classes))
    images = ImageSet(Pixels(config.data.size, "crop", [], rows), rows, rows, rows, 0 * rows)
    data = Splits(tuple(record.classes), config.data.size, images)
    model = config.model.architecture(edges_by_default="backbone.sobel" in state)
    stage = Stage(model, config.train_tasks(), config.train, data, seed=0, workers=1)
    network = stage.build_network(torch.device("cpu"))
    parts = ("backbone.", *(f"heads.{name}." for name in network.heads))
    try:
        network.load_state_dict({key: t for key, t in state.items() if key.startswith(parts)})
    except RuntimeError:
        raise _code_has_changed(record, "its weights no longer fit") from None
    return network


def _check_logits(network: Network, config: Config, record: TrialRecord) -> None:
    now, then = np.array(probe_logits(network, config.data.size)), np.array(record.probe_logits)
    if np.abs(now - then).max() > PROBE_TOLERANCE * np.abs(then).max() + 1e-4:
        raise _code_has_changed(record, "its weights now give other outputs")


def _from_data(
    network: Network, config: Config, record: TrialRecord, data_root: str | None
) -> tuple[Scorer, float | None]:
    """For a trial stored in format 1, which kept no threshold and no detector."""
    withheld = {
        f"data.{key}": [name for name in getattr(config.data, key) if name.startswith(WITHHELD)]
        for key in ("ood", "ood_val")
    }
    library, world = library_of(record, data_root), World()
    data = library.splits(with_its_splits(config.set(withheld), record, library).data)
    inference = Inference(network.to(world.device), data.size, world, bf16=False)
    name, images = ("val", data.val) if data.val else ("test", data.test)
    if images:
        now = accuracies(inference.logits(images), images)["accuracy"]
        if abs(now - (then := record.metrics[f"{name}/accuracy"])) > 0.5:
            raise _code_has_changed(record, f"its {name}/accuracy of {then:.1f} is now {now:.1f}")
    scorer = Scorer.fit(inference, data.train, [config.ood.score], config.ood)
    return scorer, known_threshold(scorer, inference, data.val)


def _code_has_changed(record: TrialRecord, sign: str) -> InputError:
    return InputError(
        f"Trial {record.id} cannot be rebuilt: {sign}. Has its backbone's code changed? "
        "Restore that, or run the sweep again."
    )
