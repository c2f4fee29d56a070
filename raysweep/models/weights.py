"""Weights to start a backbone from. They load whole or not at all, and never run pickled code."""

import base64
import io
import json
import pickle
import re
from dataclasses import dataclass
from functools import lru_cache

import safetensors.torch
import torch
from torch import Tensor

from raysweep.errors import InputError
from raysweep.hashing import digest
from raysweep.models.backbone import Backbone
from raysweep.store.records import NO_HISTORY, History

# Pretext heads and classifiers, which a new stage replaces.
HEADS = ("heads.", "classifier.", "top_layer.", "fc.", "head.")
HISTORY_KEY = "raysweep.trained_on"


@dataclass(frozen=True, eq=False)
class Weights:
    name: str
    id: str  # a hash of the content
    tensors: dict[str, Tensor]
    stage: str = ""  # in the store, if they come from there
    history: History = NO_HISTORY

    @property
    def sees_edges(self) -> bool:
        return any(key.removeprefix("backbone.").startswith("sobel") for key in self.tensors)

    def fit_to(self, backbone: Backbone) -> dict[str, Tensor]:
        """A complete state for `backbone`."""
        wanted = backbone.state_dict()
        given = self._renamed(wanted)
        faults = [f"{key} is missing" for key in wanted if key not in given]
        faults += [f"{key} has no place" for key in given if key not in wanted]
        faults += [
            f"{key} is {list(tensor.shape)}, not {list(wanted[key].shape)}"
            for key, tensor in given.items()
            if key in wanted and tensor.shape != wanted[key].shape
        ]
        if faults:
            raise InputError(
                f"The weights {self.name} do not fit model.backbone: {'; '.join(faults[:3])}"
                + (f"; and {len(faults) - 3} more." if len(faults) > 3 else ".")
            )
        return given

    def _renamed(self, wanted: dict[str, Tensor]) -> dict[str, Tensor]:
        """The backbone's tensors under our names, from our files, DeepCluster's or a library's."""
        # Neither is learnt, and old checkpoints lack them.
        renamed = {key: t for key, t in wanted.items() if key.endswith("num_batches_tracked")}
        if self.sees_edges and "sobel" in wanted:
            renamed["sobel"] = wanted["sobel"]
        for key, tensor in self.tensors.items():
            names = (
                key.removeprefix("backbone."),
                f"layers.{key}",
                key.replace("features.", "layers.", 1),
            )
            if place := next((name for name in names if name in wanted), None):
                renamed[place] = tensor
            elif not key.startswith((*HEADS, *(("sobel.",) if "sobel" in wanted else ()))):
                renamed[key] = tensor
        return renamed


def serialise(state: dict[str, Tensor], history: History | None = None) -> bytes:
    metadata = None
    if history:
        images = {name: base64.b64encode(digests).decode() for name, digests in history.images}
        metadata = {HISTORY_KEY: json.dumps({"images": images, "classes": history.classes})}
    # Copies, because safetensors refuses layers that a network holds under two names.
    return safetensors.torch.save(
        {key: t.clone(memory_format=torch.contiguous_format) for key, t in state.items()},
        metadata,
    )


@lru_cache(maxsize=2)
def parse(name: str, content: bytes) -> Weights:
    """A safetensors file, or a torch checkpoint that holds only tensors and plain values."""
    history = NO_HISTORY
    try:
        if content[8:9] == b"{":
            tensors, history = safetensors.torch.load(content), _history(content)
        else:
            saved = torch.load(io.BytesIO(content), "cpu", weights_only=True)
            tensors = saved.get("state_dict") or saved.get("model") or saved
        tensors = {re.sub(r"\bmodule\.", "", key): t.detach() for key, t in tensors.items()}
    except pickle.UnpicklingError:
        raise InputError(
            f"{name} is not a file of plain tensors, and raysweep never runs pickled code. "
            "Save the model's state_dict() with safetensors."
        ) from None
    except (AttributeError, EOFError, RuntimeError, OSError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read weights from {name}: {error}") from None
    return Weights(name, digest(content), tensors, history=history)


def _history(content: bytes) -> History:
    """From the header of a safetensors file that `export` wrote."""
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    if not (text := (header.get("__metadata__") or {}).get(HISTORY_KEY)):
        return NO_HISTORY
    saved = json.loads(text)
    images = tuple((name, base64.b64decode(digests)) for name, digests in saved["images"].items())
    return History(images, tuple(saved["classes"]))
