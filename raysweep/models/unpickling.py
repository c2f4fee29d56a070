"""The tensors of a file that `torch.save` wrote, read without running any of its code."""

import io
import pickle
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

# All that a file may call.
CONTAINERS = {"collections.OrderedDict": OrderedDict, "builtins.set": set, "__builtin__.set": set}
TENSOR_BUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_parameter")


def load_tensors(content: bytes) -> dict[str, Tensor]:
    """Every tensor but the optimizer's, under the keys that lead to it, joined by dots."""
    with warnings.catch_warnings(action="ignore"):  # about pickle protocols and changed classes
        try:
            # This also refuses TorchScript archives, which the second call would run.
            saved = torch.load(io.BytesIO(content), "cpu", weights_only=True)
        except pickle.UnpicklingError:
            saved = torch.load(io.BytesIO(content), "cpu", _restricted_pickle(), weights_only=False)
    return dict(_flatten(saved))


def _flatten(
    value: object, path: tuple[str, ...] = (), parents: tuple[int, ...] = ()
) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield ".".join(path), value.detach()
    elif isinstance(value, dict | list | tuple) and id(value) not in parents:
        children = value.items() if isinstance(value, dict) else enumerate(value)
        for key, child in children:
            if key not in ("optimizer", "optimizer_states", "optimizer_state_dict"):
                yield from _flatten(child, (*path, str(key)), (*parents, id(value)))


class Placeholder(dict[Any, Any]):
    """Stands in for every class and function that is not allowed, and for what they return.

    It keeps only a mapping's items and what a module's `state_dict()` would hold.
    """

    dump_patches = False  # torch asks this of the modules in files from before version 1.6

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __call__(self, *args: object) -> "Placeholder":
        return Placeholder()

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)  # enums and paths serve as keys

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict) and "_modules" in state:
            for members in ("_parameters", "_buffers", "_modules"):
                self.update(state[members])
            for name in state.get("_non_persistent_buffers_set", ()):
                self.pop(name, None)

    def extend(self, items: object) -> None:
        """Pickle fills lists and deques through this and `append`."""

    append = extend


class RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and name in TENSOR_BUILDERS:
            # Unlike a function, its `__call__` has no attributes that a file could set.
            return getattr(torch._utils, name).__call__
        return CONTAINERS.get(f"{module}.{name}", Placeholder)


def _restricted_pickle() -> ModuleType:
    """What `torch.load` uses of the `pickle` module."""
    module: Any = ModuleType("restricted_pickle")
    module.Unpickler = RestrictedUnpickler
    module.load = lambda file, **options: RestrictedUnpickler(file, **options).load()
    return module
