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
from raysweep.evaluation.metrics import accuracies, validation_metrics
from raysweep.evaluation.probe import probe_logits, probe_scores
from raysweep.evaluation.scorer import Scorer
from raysweep.models.network import Network
from raysweep.restore import evaluated_weights, library_of, stored_config, with_its_splits
from raysweep.store import Store
from raysweep.store.records import History, TrialRecord
from raysweep.training.stage import Stage
from raysweep.world import World

# As a share of the largest output. A GPU's convolutions round to about a thousandth.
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
            state = safetensors.torch.load(detector) if detector else {}
            threshold = record.threshold
        else:
            state, threshold = _from_data(network, config, record, data_root)
        scorer = Scorer.restore(network.cpu(), config.ood, state).eval()
        _check_outputs(scorer, config, record)
        stage = store.stage(record.stages[-1])
        assert stage
        history = store.history(replace(stage, classes=stage.classes or record.classes))
        return cls(record, config, scorer, threshold, history)


def _model_config(record: TrialRecord, sweep_file: Path | None) -> Config:
    """Without the tasks and scores that play no part in predicting, which may be the user's own."""
    objective = record.config["train.objective"]
    sections = ("data", "model", "ood", objective)
    values = {k: v for k, v in record.config.items() if k.partition(".")[0] in sections}
    values |= {"train.objective": objective, "ood.extra": "none"}
    config = stored_config(record, sweep_file, values)
    if task := config.ood.kind(config.ood.score).needs_task:
        values |= {k: v for k, v in record.config.items() if k.partition(".")[0] == task}
        config = stored_config(record, sweep_file, values | {"train.tasks": task})
    return config


def _network(config: Config, record: TrialRecord, state: dict[str, Tensor]) -> Network:
    # Whatever heads take from the training images is in their state, so any will do here.
    rows = np.arange(len(record.classes))
    pixels = Pixels(config.data.size, "crop", [], rows)
    images = ImageSet(pixels, rows, rows, rows, 0 * rows, tuple(record.domains or [""]))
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


def _check_outputs(scorer: Scorer, config: Config, record: TrialRecord) -> None:
    """Against those that the record holds. Earlier releases recorded fewer."""
    size, name = config.data.size, config.ood.score
    if record.probe_logits and _differ(probe_logits(scorer.network, size), record.probe_logits):
        raise _code_has_changed(record, "its weights now give other outputs")
    try:
        scores = probe_scores(scorer, size)
    except (AttributeError, RuntimeError) as error:
        raise _code_has_changed(record, f"the score {name} now fails ({error})") from None
    if record.probe_scores and _differ(scores, record.probe_scores):
        raise _code_has_changed(record, f"the score {name} now gives other values")


def _differ(now: list[float], then: list[float]) -> bool:
    return not np.allclose(now, then, rtol=0, atol=PROBE_TOLERANCE * np.abs(then).max() + 1e-4)


def _from_data(
    network: Network, config: Config, record: TrialRecord, data_root: str | None
) -> tuple[dict[str, Tensor], float | None]:
    """The score's state and its threshold, for a trial stored in format 1, which kept neither."""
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
    scorer = Scorer.fit(inference, data.train, config.ood)
    _, threshold = validation_metrics(inference, replace(data, ood_val={}), scorer)
    return {key: tensor.cpu() for key, tensor in scorer.state.items()}, threshold


def _code_has_changed(record: TrialRecord, sign: str) -> InputError:
    return InputError(
        f"Trial {record.id} cannot be rebuilt: {sign}. Has its code changed? "
        "Restore that, or run the sweep again."
    )
