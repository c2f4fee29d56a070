"""Users' own tasks and backbones: telling them from ours, and naming what they compute."""

import dis
import enum
import importlib.util
import re
import sys
import sysconfig
import traceback
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from raysweep.errors import InputError
from raysweep.hashing import digest

_NOT_USERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")),
    str(Path(__file__).parent) + "/",
    "<frozen",
)


_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, Path, re.Pattern, enum.Enum)


def is_users_file(file: str | None) -> bool:
    return bool(file) and not str(file).startswith(_NOT_USERS) and "site-packages" not in str(file)


def run_file(name: str | Path) -> types.ModuleType:
    """Run a sweep file, which can import the modules beside it."""
    file = Path(name).resolve()
    sys.path.append(str(file.parent))
    sys.dont_write_bytecode = True  # Python's cache can miss a quick edit
    module = sys.modules["__sweep__"] = types.ModuleType("__sweep__")
    module.__file__ = str(file)
    try:
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        raise InputError(blame(error) or f"{file}: {type(error).__name__}: {error}") from None
    return module


def blame(error: BaseException) -> str | None:
    """The error at its last line in the user's own files, if it passed through any."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users_file(f.filename)]
    if not frames:
        return None
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return f"{frames[-1].filename}, line {frames[-1].lineno}: {kind}{error}"


def users_modules(folder: Path) -> list[types.ModuleType]:
    """Those imported so far from `folder`, which workers may not have."""
    files = (
        (module, getattr(module, "__dict__", {}).get("__file__"))
        for module in list(sys.modules.values())
    )
    return [
        m for m, file in files if is_users_file(file) and Path(str(file)).is_relative_to(folder)
    ]


def fingerprint(thing: Any) -> str:
    """A hash of a class or function, and of the user's helpers and constants that it reaches.

    It follows compiled code, so comments, layout and the rest of the file do not count. It is kept
    on the object, which carries it to workers that do not have the user's files.
    """
    if "_fingerprint" not in vars(thing):
        package = thing.__module__.partition(".")[0]
        thing._fingerprint = digest(list(_Walk(package).describe(thing)))
    return thing._fingerprint


class _Walk:
    def __init__(self, package: str) -> None:
        self._package = package
        self._seen: set[int] = set()

    def describe(self, value: Any, names: tuple[str, ...] = ()) -> Iterator[str | bytes]:
        """`names` are those that the referring code mentions: what it can take from a module."""
        if isinstance(value, _PLAIN) or type(value).__name__ in ("dtype", "device"):
            yield repr(value)
        elif isinstance(value, set | frozenset):
            yield from sorted(digest(list(self.describe(item))) for item in value)
        elif isinstance(value, tuple | list | Mapping):
            for item in value.items() if isinstance(value, Mapping) else value:
                yield from self.describe(item)
        elif isinstance(value, types.CodeType):
            yield value.co_code
            yield from self.describe((value.co_names, value.co_consts))
        elif isinstance(value, types.ModuleType):
            yield value.__name__
            if self._is_users(value.__name__):
                inside = (vars(value).get(name) for name in names)
                yield from self.describe([item for item in inside if item is not value])
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            yield from self._describe_object(value)

    def _describe_object(self, value: Any) -> Iterator[str | bytes]:
        if isinstance(value, type | types.FunctionType) and not self._is_users(value.__module__):
            yield f"{value.__module__}.{value.__qualname__}"
        elif isinstance(value, types.BuiltinFunctionType):
            yield value.__qualname__
        elif isinstance(value, type):
            own = {k: v for k, v in vars(value).items() if not _is_bookkeeping(k, v)}
            yield from self.describe((value.__bases__, own))
        elif isinstance(value, types.FunctionType):
            names = tuple(_names(value.__code__))
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            yield from self.describe(
                (value.__code__, value.__defaults__, value.__kwdefaults__, cells)
            )
            for name in names:
                yield from self.describe(value.__globals__.get(name), names)
            for module in _users_imports(value.__code__):
                yield from self.describe(module, names)
        elif hasattr(value, "tolist"):  # arrays and tensors
            yield repr(value.tolist())
        else:  # instances, and wrappers such as properties, static methods and partials
            parts = ("__wrapped__", "fget", "func", "args", "keywords", "__dict__")
            yield from self.describe((type(value), [getattr(value, part, None) for part in parts]))

    def _is_users(self, module: str | None) -> bool:
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        return is_users_file(file) or str(module).partition(".")[0] == self._package


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _users_imports(code: types.CodeType) -> Iterator[types.ModuleType]:
    """The user's modules that a function imports only when it runs."""
    for name in (i.argval for i in dis.get_instructions(code) if i.opname == "IMPORT_NAME"):
        found = name and importlib.util.find_spec(name.partition(".")[0])
        if found and is_users_file(found.origin) and found.has_location:
            yield importlib.import_module(name)


def _is_bookkeeping(name: str, value: object) -> bool:
    """What Python and dataclasses add to a class. Fields' values are in the id already."""
    written = isinstance(value, types.FunctionType) and is_users_file(value.__code__.co_filename)
    generated = not written or value.__code__.co_filename == "<string>"  # type: ignore[attr-defined]
    return name.startswith(("_abc_", "_fingerprint")) or (name.startswith("__") and generated)
