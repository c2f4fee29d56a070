"""Weights to start a backbone from. They load whole or not at all, and never run pickled code."""

import base64
import json
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from raysweep.errors import InputError
from raysweep.hashing import digest
from raysweep.models.backbone import Backbone
from raysweep.models.matching import Match, conventional, matches, unwrapped
from raysweep.models.unpickling import load_tensors
from raysweep.store.records import NO_HISTORY, History

HISTORY_KEY = "raysweep.trained_on"
# Our filter and DeepCluster's, and what each calls the layers that follow it.
SOBEL = re.compile(r"(?P<prefix>(.+\.)?)sobel(\..+)?")
AFTER_SOBEL = ("layers.", "features.")


@dataclass(frozen=True, eq=False)
class Weights:
    name: str
    id: str  # a hash of the content, and of the choice if there is one
    tensors: dict[str, Tensor]
    stage: str = ""  # in the store, if they come from there
    history: History = NO_HISTORY
    choice: str | None = None  # part of a prefix, to choose among several backbones in one file

    def choose(self, choice: str) -> Self:
        return replace(self, id=digest(self.id, choice), choice=choice)

    @property
    def sees_edges(self) -> bool:
        return bool(self._sobel_keys())

    def fit_to(self, backbone: Backbone) -> dict[str, Tensor]:
        """A complete state for `backbone`."""
        match = self._only_match(backbone)
        has_sobel = bool(self._sobel_keys() - match.used)
        if has_sobel and backbone.sobel is None:
            raise InputError(f"{self.name} was trained on Sobel gradients. Set model.sobel=true.")
        if backbone.sobel is not None and not has_sobel:
            raise InputError(f"{self.name} was trained on colour. Set model.sobel=false.")
        return backbone.state_dict() | match.state

    def _only_match(self, backbone: Backbone) -> Match:
        found = matches(self.tensors, backbone, self._sobel_keys())
        if self.choice is not None:
            found = self._chosen(found, self.choice)
        if not (fitting := [match for match in found if not match.faults]):
            raise self._misfit(min(found, key=lambda match: len(match.faults)))
        first, *others = conventional(fitting)
        if not all(_same_values(first, other) for other in others):
            raise InputError(
                f"{self.name} holds several backbones with different values. "
                f"Set model.weights to one of: {self._choices(fitting)}."
            )
        return first

    def _chosen(self, found: list[Match], choice: str) -> list[Match]:
        part = unwrapped(choice.strip(".") + ".").lstrip(".")
        exact = [match for match in found if match.prefix == part]
        if chosen := exact or [match for match in found if f".{part}" in f".{match.prefix}"]:
            return chosen
        if all(match.faults for match in found):
            return found
        raise InputError(
            f"{self.name} has no backbone that fits under {choice!r}. "
            f"Set model.weights to one of: {self._choices(found)}."
        )

    def _choices(self, found: list[Match]) -> str:
        prefixes = dict.fromkeys(match.prefix for match in found if not match.faults)
        return ", ".join(f"{self.name}#{prefix.removesuffix('.')}" for prefix in prefixes)

    def _misfit(self, closest: Match) -> InputError:
        return InputError(
            f"The weights {self.name} do not fit model.backbone: {_first_few(closest.faults, 3)}.\n"
            f"The file's keys are: {_first_few(self._outline(), 8)}."
        )

    def _outline(self) -> list[str]:
        """One key for each branch of the file, from the first level at which it branches."""
        paths = [tuple(key.split(".")) for key in self.tensors]
        depths = range(1, max(map(len, paths), default=0) + 1)
        depth = next((n for n in depths if len({path[:n] for path in paths}) > 1), 1)
        sizes = Counter(path[:depth] for path in paths)
        examples = {path[:depth]: ".".join(path) for path in reversed(paths)}
        return [
            examples[branch] + (f" and {size - 1} more in {'.'.join(branch)}" if size > 1 else "")
            for branch, size in sizes.items()
        ]

    def _sobel_keys(self) -> set[str]:
        """Those of a Sobel stage in front of the layers. One among them is the network's own."""
        keys = set()
        for key in self.tensors:
            if (found := SOBEL.fullmatch(key)) and "layers." not in found["prefix"]:
                beside = tuple(found["prefix"] + name for name in AFTER_SOBEL)
                if any(other.startswith(beside) for other in self.tensors):
                    keys.add(key)
        return keys


def _same_values(one: Match, other: Match) -> bool:
    if one.used == other.used:
        return True
    shared = one.state.keys() & other.state.keys()
    return all(torch.equal(one.state[key], other.state[key]) for key in shared)


def _first_few(items: list[str], count: int) -> str:
    rest = f"; and {len(items) - count} more" if len(items) > count else ""
    return "; ".join(items[:count]) + rest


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
    """A safetensors file, or whatever `torch.save` wrote."""
    try:
        if content[8:9] == b"{":
            tensors = dict(sorted(safetensors.torch.load(content).items()))  # they come shuffled
            return Weights(name, digest(content), tensors, history=_history(content))
        tensors = load_tensors(content)
    except Exception as error:  # a damaged pickle can raise any kind
        raise InputError(f"Cannot read weights from {name}: {_cause(error, content)}") from None
    if not tensors:
        raise InputError(
            f"Cannot read weights from {name}: it shows no tensors, and raysweep never runs "
            "pickled code. Save the model's state_dict()."
        )
    return Weights(name, digest(content), tensors)


def _cause(error: Exception, content: bytes) -> str:
    if content.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Fetch the file with `git lfs pull`."
    if "TorchScript" in str(error):  # torch's own advice is to run it
        return "it is a TorchScript program, which raysweep never runs. Save its state_dict()."
    return f"it is damaged, or neither safetensors nor from torch.save ({summary(error)})."


def summary(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:150]}"


def _history(content: bytes) -> History:
    """From the header of a safetensors file that `export` wrote."""
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    if not (text := (header.get("__metadata__") or {}).get(HISTORY_KEY)):
        return NO_HISTORY
    saved = json.loads(text)
    images = tuple((name, base64.b64decode(digests)) for name, digests in saved["images"].items())
    return History(images, tuple(saved["classes"]))
