"""Predictions from an exported model, with ONNX Runtime and without torch."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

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


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str | None = None
    confidence: float | None = None  # the largest softmax probability, from 0 to 1
    unknown: bool | None = None  # None if the trial had no validation data to set a threshold on
    error: str | None = None


class Predictor:
    def __init__(self, folder: Path) -> None:
        if not all((folder / name).is_file() for name in ("model.json", "model.onnx")):
            raise InputError(f"{folder} is not a folder that `raysweep export` wrote.")
        file = folder / "model.json"
        try:
            self._about = json.loads(file.read_bytes())
            is_later = self._about["format"] > FORMAT
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{file} is damaged. Export the model again.") from None
        if is_later:
            raise InputError(f"{folder} is from a later raysweep. Upgrade to use it.")
        file = folder / "model.onnx"
        try:
            self._session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise InputError(f"{file} is damaged. Export the model again.\n{error}") from None

    def outputs(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Logits and OOD scores for decoded uint8 images [B, side, side, 3]."""
        size = self._about["preprocessing"]["crop"]
        start = (pixels.shape[1] - size) // 2
        images = pixels[:, start : start + size, start : start + size].transpose(0, 3, 1, 2)
        return self._session.run(None, {"images": images.astype(np.float32) / 255})

    def predict(self, paths: Sequence[str]) -> Iterator[Prediction]:
        """In the order given, but with each chunk's unreadable files first."""
        side, fit = (self._about["preprocessing"][key] for key in ("side", "fit"))
        bits = self._about["preprocessing"].get("bits", FULL_DEPTH)
        decode_all = partial(_decode_all, side, fit, bits)
        for decoded in in_chunks(decode_all, paths, len(paths), "Predicting"):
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
        return Prediction(path, label, confidence, None if limit is None else bool(score < limit))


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


def _decode_all(side: int, fit: Fit, bits: int, paths: list[str]) -> list[tuple[str, bytes]]:
    decoded = []
    for path in paths:
        try:
            decoded.append((path, decode(path, side, fit, bits)))
        except UNREADABLE_ERRORS:
            decoded.append((path, b""))
    return decoded
