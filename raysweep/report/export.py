"""A trained classifier as files that work without raysweep."""

import json
import logging
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from raysweep.data.augment import centre_crop
from raysweep.errors import InputError
from raysweep.evaluation.metrics import accuracies, threshold
from raysweep.evaluation.scores import Scorer
from raysweep.models.network import CLASSIFIER, Network
from raysweep.models.weights import serialise
from raysweep.report.predict import FORMAT, Predictor
from raysweep.restore import Restored

CHECKED_IMAGES = 32


class Exported(nn.Module):
    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, scores = self.scorer(images)
        return logits, scores[:, 0]


def export(model: Restored, folder: Path) -> None:
    """Nothing reaches `folder` unless ONNX Runtime's outputs match the checkpoint's."""
    trial, data, ood = model.trial, model.trial.data, model.trial.config.ood
    if not trial.stages[-1].classifies:
        raise InputError(f"Trial {model.record.id} has no classifier. Use it as model.weights.")
    inference = model.inference
    _check_unchanged(model)
    scorer = Scorer(inference, data.train, [ood.score], ood)
    description = {
        "format": FORMAT,
        "trial": model.record.id,
        "classes": data.classes,
        "preprocessing": {
            "side": trial.config.data.stored_side,
            "fit": trial.config.data.fit,
            "crop": data.size,
        },
        "ood": {
            "score": ood.score,
            "threshold": data.val and threshold(scorer.over(inference, data.val)[1][:, 0]),
        },
        "metrics": model.record.metrics,
        "config": model.record.config,
    }
    pixels = data.train.pixels.read(data.train.rows[:CHECKED_IMAGES])
    images = centre_crop(torch.from_numpy(pixels), data.size).contiguous()
    module = Exported(scorer).cpu().eval()
    bare = Network(inference.network.backbone, {CLASSIFIER: inference.network.heads[CLASSIFIER]})

    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch)
        (draft / "model.json").write_text(json.dumps(description, indent=2), "utf-8")
        (draft / "model.safetensors").write_bytes(serialise(bare.state_dict()))
        _to_onnx(module, images[:2], draft / "model.onnx")
        with torch.no_grad():
            for ours, theirs in zip(module(images), Predictor(draft).outputs(pixels), strict=True):
                np.testing.assert_allclose(
                    theirs,
                    ours,
                    atol=1e-2 * float(ours.abs().max()),
                    err_msg="ONNX differs from the checkpoint",
                )
        shutil.copytree(draft, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)


def _check_unchanged(model: Restored) -> None:
    """The same weights in a backbone whose code was edited would be another model."""
    name, data = ("val", "test")[not model.trial.data.val], model.trial.data
    if images := data.val or data.test:
        now = accuracies(model.inference.logits(images), images)["accuracy"]
        if abs(now - (then := model.record.metrics[f"{name}/accuracy"])) > 0.5:
            raise InputError(
                f"Trial {model.record.id} had {name}/accuracy {then:.1f}, and now gives {now:.1f}. "
                "Has its backbone's code changed? Restore that, or run the sweep again."
            )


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
