"""Hashing a user's class or function with all the code and values that it reaches.

Where it cannot tell whether something matters, it counts it: that costs a training at worst.
"""

import ast
import dis
import hashlib
import importlib.util
import inspect
import logging
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch

from raysweep.hashing import digest
from raysweep.usercode import is_users_file

# Code that mentions one of these can reach things without naming them.
ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "methodcaller", "getmembers"}
ANY_GLOBAL = {"globals", "eval", "exec"}
ANY_MODULE = {"import_module", "__import__"}
OUR_MARKS = ("_fingerprint", "_loaded_state")

TensorParts = tuple[str, tuple[int, ...], bytes]  # its type, shape and content


def fingerprint(thing: Any) -> str:
    """It is kept on the object, which carries it to workers that do not have the user's files."""
    if "_fingerprint" not in vars(thing):
        thing._fingerprint = digest(_Walk(thing).description())
    return thing._fingerprint


def loaded_state(thing: Any, use: str, build: Callable[[], torch.nn.Module]) -> str:
    """A hash of a module's shapes and of its values that are not random, such as a file's.

    It is kept on `thing` too, for each `use`, since a worker's processor may round otherwise.
    """
    if "_loaded_state" not in vars(thing):
        thing._loaded_state = {}
    if use not in thing._loaded_state:
        one, other = (_seeded_state(build, seed) for seed in (0, 1))
        fixed = [(name, own if own == other.get(name) else own[:2]) for name, own in one.items()]
        thing._loaded_state[use] = digest(fixed)
    return thing._loaded_state[use]


def _seeded_state(build: Callable[[], torch.nn.Module], seed: int) -> dict[str, TensorParts]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        module = build()
    tensors = *module.named_parameters(), *module.named_buffers()
    return {name: _tensor_parts(tensor) for name, tensor in tensors}


def _file_named(name: object, folder: str) -> list[str]:
    """The hash of the data file that `name` may be the path of, from here or from `folder`."""
    hashes = []
    if isinstance(name, str | Path) and Path(name).suffix not in ("", ".py"):
        for path in dict.fromkeys([Path(name).absolute(), Path(folder, name)]):
            with suppress(OSError, ValueError), path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return sorted(set(hashes))


def _tensor_parts(tensor: torch.Tensor) -> TensorParts:
    if torch.nn.parameter.is_lazy(tensor):
        return "lazy", (), b""
    content = tensor.detach().cpu().contiguous().flatten().view(torch.uint8)
    return str(tensor.dtype), tuple(tensor.shape), content.numpy().tobytes()


class _Walk:
    def __init__(self, root: Any) -> None:
        self._root, self._package = root, root.__module__.partition(".")[0]
        file = getattr(sys.modules.get(root.__module__), "__file__", None)
        self._folder = str(Path(file or "notebook").absolute().parent)
        self._numbers: dict[int, tuple[int, object]] = {}  # holding each keeps its id its own
        self._names: set[str] = set()  # that any code reached so far mentions
        self._modules: dict[str, types.ModuleType] = {}

    def description(self) -> object:
        root = self._describe(self._root)
        members: dict[tuple[str, str], object] = {}
        # A module may be handed from one function to another, so every name counts for each.
        while unseen := sorted(self._module_members() - members.keys()):
            for module, name in unseen:
                members[module, name] = self._describe(vars(self._modules[module])[name])
        return root, list(members.items())

    def _module_members(self) -> set[tuple[str, str]]:
        reaches_any = self._names & ANY_ATTRIBUTE
        return {
            (title, name)
            for title, module in self._modules.items()
            for name in vars(module)
            if (reaches_any or name in self._names) and not name.startswith("__")
        }

    def _describe(self, value: Any) -> object:
        """`value` as nested lists of plain values."""
        kind = type(value)
        if kind is bytes:
            return "bytes", value
        if kind is str or isinstance(value, Path):
            return repr(value), _file_named(value, self._folder)
        if kind in (type(None), type(...), bool, int, float, complex):
            return repr(value)
        if kind is tuple:
            return "tuple", [self._describe(item) for item in value]
        if kind in (set, frozenset):  # whose order changes from one process to the next
            return "set", [self._describe(item) for item in sorted(value, key=repr)]
        if id(value) in self._numbers:
            return "again", self._numbers[id(value)][0]
        self._numbers[id(value)] = len(self._numbers), value
        if kind is list:
            return "list", self._describe(tuple(value))
        if kind in (dict, types.MappingProxyType):
            return "dict", self._describe(tuple(value.items()))
        return self._describe(self._parts(value))

    def _parts(self, value: Any) -> object:
        """What an object is made of."""
        if isinstance(value, types.ModuleType):
            if self._is_users(value.__name__):
                self._modules[value.__name__] = value
            return "module", value.__name__
        if isinstance(value, type):
            if not self._is_users(value.__module__):
                return value.__module__, value.__qualname__
            members = {k: v for k, v in vars(value).items() if not _is_bookkeeping(k, v)}
            return type(value), value.__bases__, members
        if isinstance(value, types.FunctionType):
            return self._function_parts(value)
        if isinstance(value, types.CodeType):
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_flags
            names = value.co_names, value.co_varnames, value.co_freevars
            return value.co_code, value.co_exceptiontable, value.co_consts, names, arguments
        if isinstance(value, torch.Tensor):
            return _tensor_parts(value)
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, cached_property):
            return value.func
        if isinstance(value, logging.Logger):
            return None
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # a decorator's result
            own = getattr(value, "__dict__", {}) if self._is_users(type(value).__module__) else {}
            return type(value), getattr(value, "__wrapped__", wrapped), own
        try:  # as pickle would take it apart
            parts = value.__reduce_ex__(4)
        except Exception:  # its address may be in this, so that nothing of it is ever reused
            return type(value), repr(value)
        if isinstance(parts, str):
            return getattr(value, "__module__", ""), parts
        return type(value), *(tuple(p) if isinstance(p, Iterator) else p for p in parts)

    def _function_parts(self, function: types.FunctionType) -> object:
        code = function.__code__
        cells = [_content(cell) for cell in function.__closure__ or ()]
        # Not `__module__`, which a decorator copies from the function that it wraps.
        if not self._is_users(function.__globals__.get("__name__")):
            users = [cell for cell in cells if self._is_users(getattr(cell, "__module__", None))]
            return function.__module__, function.__qualname__, users
        codes = list(_nested(code))
        names = {name for inner in codes for name in inner.co_names}
        self._names |= names
        read = {i.argval for c in codes for i in dis.get_instructions(c) if _reads_global(i)}
        reached = {
            name: value
            for name, value in sorted(function.__globals__.items())
            if name in read - {"__file__"}
            or (_evaluates(names, read) and not name.startswith("__"))
        }
        modules = [m for inner in codes for m in _users_imports(inner, function.__globals__)]
        attributes = {k: v for k, v in vars(function).items() if k not in OUR_MARKS}
        defaults = function.__defaults__, function.__kwdefaults__
        beside = _sources_beside(code.co_filename) if names & ANY_MODULE else []
        files = [h for c in codes for text in c.co_consts for h in _file_named(text, self._folder)]
        return _syntax(code) or code, defaults, cells, attributes, reached, modules, beside, files

    def _is_users(self, name: object) -> bool:
        module = sys.modules.get(str(name))
        places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
        is_notebook = name == "__main__" and not places[0]
        return (
            is_notebook
            or any(map(is_users_file, places))
            or (str(name).partition(".")[0] == self._package)
        )


def _content(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that was never assigned
        return None


def _reads_global(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")


def _evaluates(names: set[str], read: set[str]) -> bool:
    """The built-in `eval` or `sys.modules`, and not a network's methods of those names."""
    return bool(read & ANY_GLOBAL) or {"sys", "modules"} <= names


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _syntax(code: types.CodeType) -> str | None:
    """Its source without comments, docstrings or layout, unless the file is gone or was edited."""
    with suppress(OSError, SyntaxError, ValueError):
        tree, codes = _parse(Path(code.co_filename).read_bytes())
        if code in codes:
            nodes = (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.Lambda))
            here = (n for n in nodes if _first_line(n) == code.co_firstlineno)
            return code.co_name + "\n".join(map(ast.unparse, here))
    return None


def _first_line(node: ast.FunctionDef | ast.Lambda) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


@lru_cache(maxsize=32)
def _parse(source: bytes) -> tuple[ast.AST, list[types.CodeType]]:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            node.body = node.body[1:]
    return tree, list(_nested(compile(source, "", "exec", dont_inherit=True)))


def _sources_beside(file: str) -> list[bytes]:
    """For code that imports a module by a computed name, which could be any of these."""
    folder = Path(file).parent
    found = {*folder.glob("*.py"), *folder.glob("[!.]*/*.py")} - {Path(file)}
    return [path.read_bytes() for path in sorted(found)]


def _users_imports(code: types.CodeType, scope: Mapping[str, Any]) -> Iterator[types.ModuleType]:
    """The user's modules that code imports only when it runs."""
    steps = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and (level.argval or _is_users_package(step.argval)):
            with suppress(ImportError):  # code may try one import and then another
                yield __import__(step.argval, scope, None, members.argval, level.argval)


def _is_users_package(name: str) -> bool:
    if not (found := importlib.util.find_spec(name.partition(".")[0])):
        return False
    file = found.origin if found.has_location else None
    return any(map(is_users_file, [file, *(found.submodule_search_locations or ())]))


def _is_bookkeeping(name: str, value: object) -> bool:
    """What Python and dataclasses add to a class."""
    if isinstance(value, types.MemberDescriptorType) or name in ("_abc_impl", *OUR_MARKS):
        return True
    code = getattr(inspect.unwrap(value), "__code__", None) if callable(value) else None
    is_written = code is not None and code.co_filename != "<string>"
    return name.startswith("__") and not is_written and not isinstance(value, classmethod)
