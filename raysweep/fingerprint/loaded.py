"""What a user's module takes from files, however its code finds them."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from glob import escape
from pathlib import Path
from typing import Any

import torch

from raysweep.hashing import digest
from raysweep.usercode import is_users_file

NOT_DATA = ("", ".py", ".pyc", ".log")

TensorParts = tuple[str, tuple[int, ...], bytes]  # its type, shape and content

_opened: ContextVar[list[Path] | None] = ContextVar("opened", default=None)


def loaded_state(thing: Any, values: Sequence[object], build: Callable[[], torch.nn.Module]) -> str:
    """A hash of a module's layers, its values that are not random, and the files that it reads.

    `values` are what it is built from, and files that they name count too. The hash is kept on
    `thing`, since a worker may lack those files, or round otherwise.
    """
    if "_loaded_state" not in vars(thing):
        thing._loaded_state = {}
    if (use := digest(values)) not in thing._loaded_state:
        _, one = _seeded(build, 0)
        with _watching_reads() as read:  # only now, when libraries have set themselves up
            layers, other = _seeded(build, 1)
        fixed = [(name, own if own == other.get(name) else own[:2]) for name, own in one.items()]
        named = [files_named(value, folder_of(thing)) for value in values]
        thing._loaded_state[use] = digest(layers, fixed, _contents(read), named)
    return thing._loaded_state[use]


def folder_of(thing: Any) -> Path:
    file = getattr(sys.modules.get(thing.__module__), "__file__", None)
    return Path(file).absolute().parent if file else Path.cwd()


def files_named(name: object, folder: Path) -> list[str]:
    """Hashes of the data files that `name` may mean: from here, `folder` or a folder in it."""
    if not isinstance(name, str | Path) or not (path := Path(name)).suffix[1:].isalnum():
        return []
    places = [path, folder / path]
    if path.name == str(name):
        with suppress(OSError, ValueError):
            places += folder.glob(f"*/{escape(path.name)}")
    return _contents(places)


def tensor_parts(tensor: torch.Tensor) -> TensorParts:
    if torch.nn.parameter.is_lazy(tensor):
        return "lazy", (), b""
    content = tensor.detach().cpu().to_dense().contiguous().flatten().view(torch.uint8)
    return str(tensor.dtype), tuple(tensor.shape), content.numpy().tobytes()


def _contents(paths: Iterable[Path]) -> list[str]:
    hashes = set()
    for path in paths:
        with suppress(OSError, ValueError):
            if path.suffix not in NOT_DATA and path.is_file():
                with path.open("rb") as file:
                    hashes.add(hashlib.file_digest(file, "sha256").hexdigest())
    return sorted(hashes)


def _seeded(build: Callable[[], torch.nn.Module], seed: int) -> tuple[str, dict[str, TensorParts]]:
    """The module's layers as it prints them, and its tensors."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        module = build()
    tensors = *module.named_parameters(), *module.named_buffers()
    layers = re.sub(r" at 0x\w+", "", repr(module))
    return layers, {name: tensor_parts(tensor) for name, tensor in tensors}


@contextmanager
def _watching_reads() -> Iterator[list[Path]]:
    _install_hook()
    token = _opened.set(read := list[Path]())
    try:
        yield read
    finally:
        _opened.reset(token)


@cache
def _install_hook() -> None:
    """Once, since Python has no way to remove one."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (read := _opened.get()) is not None:
            file, _, flags = arguments
            only_reads = not flags & (os.O_WRONLY | os.O_RDWR)
            if only_reads and not isinstance(file, int) and is_users_file(os.fsdecode(file)):
                read.append(Path(os.fsdecode(file)))

    sys.addaudithook(note)
