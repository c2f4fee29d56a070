"""A trained classifier as files that work without raysweep."""

import json
import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from raysweep.classifier import Classifier
from raysweep.data.augment import centre_crop
from raysweep.data.depth import FULL_DEPTH
from raysweep.errors import InputError, StoreError
from raysweep.evaluation.probe import probe_images
from raysweep.evaluation.scorer import Scorer
from raysweep.models.network import CLASSIFIER, Network
from raysweep.models.weights import serialise
from raysweep.report.predict import FORMAT, Predictor
from raysweep.usercode import blame

CHECKED_IMAGES = 8


class Exported(nn.Module):
    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        _, logits, scores = self.scorer(images)
        return logits, scores[:, 0]


def export(model: Classifier, folder: Path) -> None:
    """`folder` stays as it is until every file is written and the ONNX file has been checked."""
    try:
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as scratch:
            _write(model, draft := Path(scratch))
            # `predict` needs model.json, so it never meets one export's beside another's network.
            (folder / "model.json").unlink(missing_ok=True)
            for name in ("model.safetensors", "model.onnx", "model.json"):
                (draft / name).replace(folder / name)
    except OSError as error:
        raise StoreError(f"Cannot write to {folder}: {error.strerror or error}.") from None


def description(model: Classifier) -> dict[str, object]:
    """What model.json holds."""
    record, data = model.record, model.config.data
    preprocessing = {"side": data.stored_side, "fit": data.fit, "crop": data.size}
    if record.bits != FULL_DEPTH:
        preprocessing["bits"] = record.bits
    return {
        "format": FORMAT,
        "trial": record.id,
        "classes": record.classes,
        "preprocessing": preprocessing,
        "ood": {"score": model.config.ood.score, "threshold": model.threshold},
        "metrics": record.metrics,
        "config": record.config,
    }


def _write(model: Classifier, folder: Path) -> None:
    record, data, network = model.record, model.config.data, model.scorer.network
    (folder / "model.json").write_text(json.dumps(description(model), indent=2), "utf-8")
    bare = Network(network.backbone, {CLASSIFIER: network.heads[CLASSIFIER]})
    (folder / "model.safetensors").write_bytes(serialise(bare.state_dict(), model.history))

    pixels = (255 * probe_images(CHECKED_IMAGES, data.stored_side)).byte().permute(0, 2, 3, 1)
    images, module = centre_crop(pixels, data.size).contiguous(), Exported(model.scorer).eval()
    try:
        _to_onnx(module, images[:2], folder / "model.onnx")
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ or error
        reason = (blame(cause) or str(cause)).partition("\n")[0]
        raise InputError(
            f"Trial {record.id} cannot be written as ONNX. Its backbone, head and score must be "
            f"tensor code that does not branch on values or call NumPy.\n{reason}"
        ) from None
    with torch.no_grad():
        outputs = zip(
            module(images), Predictor.of_export(folder).outputs(pixels.numpy()), strict=True
        )
    for ours, theirs in outputs:
        if not np.allclose(theirs, ours, atol=1e-2 * float(ours.abs().max()) + 1e-4):
            raise InputError(f"As ONNX, trial {record.id}'s network computes something else.")


def _to_onnx(module: nn.Module, example: Tensor, file: Path) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (example,),
            file,
            input_names=["images"],
            output_names=["logits", "ood_score"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            external_data=False,
            verbose=False,
        )
