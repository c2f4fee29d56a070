"""A stored classifier's predictions, in this process."""

import os
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from raysweep.classifier import Classifier
from raysweep.data.in_memory import encoded
from raysweep.errors import InputError
from raysweep.report.export import Exported, description
from raysweep.report.predict import Predictor, image_files


def predictions(model: Classifier, images: Any) -> pd.DataFrame:
    """A row for each image, in order. `path` is empty for one that is not a file."""
    is_several = isinstance(images, list | tuple | pd.Series) or getattr(images, "ndim", 0) == 4
    contents: list[str | bytes] = []
    for image in images if is_several else [images]:
        if isinstance(image, str | os.PathLike):
            contents += image_files([Path(image)])
        else:
            contents.append(encoded(image))
    found = list(Predictor(description(model), partial(_outputs, model)).predict(contents))
    if faults := [f"{own.path} ({own.error})" for own in found if own.error]:
        raise InputError("\n  ".join([f"{len(faults)} images cannot be read:", *faults]))
    return pd.DataFrame(
        map(asdict, found), columns=["path", "label", "confidence", "unknown", "score"]
    )


@torch.no_grad()
def _outputs(model: Classifier, images: np.ndarray) -> list[np.ndarray]:
    return [output.numpy() for output in Exported(model.scorer)(torch.from_numpy(images))]
