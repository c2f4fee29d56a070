"""Predictions for image files. An exported model gives them with ONNX Runtime, without torch."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from raysweep.data.decode import UNREADABLE_ERRORS, Fit, decode, fault
from raysweep.data.depth import FULL_DEPTH
from raysweep.data.parallel import in_chunks
from raysweep.data.readers.base import is_image
from raysweep.data.readers.tree import walk
from raysweep.errors import InputError

FORMAT = 2
BATCH = 16

Network = Callable[[np.ndarray], list[np.ndarray]]  # images to their logits and OOD scores


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None = None
    confidence: float | None = None  # the largest softmax probability, from 0 to 1
    unknown: bool | None = None  # None if the trial had no validation data to set a threshold on
    score: float | None = None  # higher for images more like the training data
    error: str | None = None


class Predictor:
    def __init__(self, about: Mapping[str, Any], network: Network) -> None:
        """`about` is what model.json holds."""
        self._about, self._network = about, network

    @classmethod
    def of_export(cls, folder: Path) -> "Predictor":
        if not all((folder / name).is_file() for name in ("model.json", "model.onnx")):
            raise InputError(f"{folder} is not a folder that `raysweep export` wrote.")
        file = folder / "model.json"
        try:
            about = json.loads(file.read_bytes())
            is_later = about["format"] > FORMAT
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{file} is damaged. Export the model again.") from None
        if is_later:
            raise InputError(f"{folder} is from a later raysweep. Upgrade to use it.")
        file = folder / "model.onnx"
        try:
            session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise InputError(f"{file} is damaged. Export the model again.\n{error}") from None
        return cls(about, lambda images: session.run(None, {"images": images}))

    def outputs(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Logits and OOD scores for decoded uint8 images [B, side, side, 3]."""
        size = self._about["preprocessing"]["crop"]
        start = (pixels.shape[1] - size) // 2
        images = pixels[:, start : start + size, start : start + size].transpose(0, 3, 1, 2)
        return self._network(images.astype(np.float32) / 255)

    def predict(self, files: Sequence[str | bytes]) -> Iterator[Prediction]:
        """For files' paths or contents, in order, but with each chunk's unreadable ones first."""
        side, fit = (self._about["preprocessing"][key] for key in ("side", "fit"))
        bits = self._about["preprocessing"].get("bits", FULL_DEPTH)
        decode_all = partial(_decode_all, side, fit, bits)
        for decoded in in_chunks(decode_all, files, len(files), "Predicting"):
            yield from (
                Prediction(path, error=fault(path, bits)) for path, pixels in decoded if not pixels
            )
            readable = [(path, pixels) for path, pixels in decoded if pixels]
            for start in range(0, len(readable), BATCH):
                names, images = zip(*readable[start : start + BATCH], strict=True)
                pixels = np.frombuffer(b"".join(images), np.uint8).reshape(-1, side, side, 3)
                yield from map(self._prediction, names, *self.outputs(pixels))

    def _prediction(self, path: str, logits: np.ndarray, score: float) -> Prediction:
        limit = self._about["ood"]["threshold"]
        confidence = float(1 / np.exp(logits - logits.max()).sum())
        label = self._about["classes"][logits.argmax()]
        unknown = None if limit is None else bool(score < limit)
        return Prediction(path, label, confidence, unknown, float(score))


def image_files(paths: Sequence[Path]) -> list[str]:
    found = []
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no file or folder {path}.")
        listed = (
            (file for files in walk(path).values() for file in files if is_image(file))
            if path.is_dir()
            else [str(path)]
        )
        found += list(listed)
    if not found:
        raise InputError(f"There are no images in {', '.join(map(str, paths))}.")
    return found


def _decode_all(
    side: int, fit: Fit, bits: int, files: list[str | bytes]
) -> list[tuple[str, bytes]]:
    decoded = []
    for file in files:
        path = file if isinstance(file, str) else ""
        try:
            decoded.append((path, decode(file, side, fit, bits)))
        except UNREADABLE_ERRORS:
            decoded.append((path, b""))
    return decoded
