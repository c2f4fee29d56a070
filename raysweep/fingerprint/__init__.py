"""Hashing a user's class or function with all the code and values that it reaches.

Where it cannot tell whether something matters, it counts it: that costs a training at worst.
"""

import ast
import dataclasses
import inspect
import logging
import os
import sys
import types
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakSet

import torch

from raysweep.fingerprint.loaded import files_named, folder_of, tensor_parts
from raysweep.fingerprint.source import (
    class_statements,
    function_syntax,
    globals_read,
    nested,
    sources_beside,
    users_imports,
)
from raysweep.hashing import digest
from raysweep.usercode import is_users_file

# Code that mentions one of these can reach things without naming them.
ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "methodcaller", "getmembers"}
ANY_GLOBAL = {"globals", "eval", "exec"}
ANY_MODULE = {"import_module", "__import__"}
ENVIRONMENT = {"environ", "getenv"}
OUR_MARKS = ("_fingerprint", "_loaded_state")

_marked: WeakSet[Any] = WeakSet()


def fingerprint(thing: Any) -> str:
    """It is kept on the object, which carries it to workers that do not have the user's files."""
    if "_fingerprint" not in vars(thing):
        thing._fingerprint = digest(_Walk(thing).description())
        _marked.add(thing)
    return thing._fingerprint


def forget_fingerprints() -> None:
    """For a process that goes on after a run, since the code that they cover may be edited."""
    for thing in _marked:
        for mark in vars(thing).keys() & OUR_MARKS:
            delattr(thing, mark)
    _marked.clear()


class _Walk:
    def __init__(self, root: Any) -> None:
        self._root, self._package = root, root.__module__.partition(".")[0]
        self._folder = folder_of(root)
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
            # Without the sweep's own folder, which differs for each job on a cluster.
            return (
                str(value).removeprefix(str(self._folder)),
                files_named(value, self._folder),
                kind is str,
            )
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
            return self._class_parts(value)
        if isinstance(value, types.FunctionType):
            return self._function_parts(value)
        if isinstance(value, types.CodeType):
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_flags
            names = value.co_names, value.co_varnames, value.co_freevars
            return value.co_code, value.co_exceptiontable, value.co_consts, names, arguments
        if isinstance(value, torch.Tensor):
            return tensor_parts(value)
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, cached_property):
            return value.func
        if isinstance(value, torch.jit.ScriptFunction):
            return value.code
        if isinstance(value, logging.Logger) or type(value).__module__ == "_thread":  # or a lock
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

    def _class_parts(self, kind: type) -> object:
        if not self._is_users(kind.__module__):
            return kind.__module__, kind.__qualname__
        members = {k: v for k, v in vars(kind).items() if not _is_bookkeeping(k, v)}
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        defaults = [(field.name, field.default, field.default_factory) for field in fields]
        statements = class_statements(kind)
        nodes = [node for statement in statements for node in ast.walk(statement)]
        self._names |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        read = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
        scope = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        reached = {name: scope[name] for name in sorted(read & scope.keys() - {"__file__"})}
        body = list(map(ast.unparse, statements))
        return type(kind), kind.__bases__, members, defaults, body, reached

    def _function_parts(self, function: types.FunctionType) -> object:
        code = function.__code__
        cells = [_content(cell) for cell in function.__closure__ or ()]
        # Not `__module__`, which a decorator copies from the function that it wraps.
        if not self._is_users(function.__globals__.get("__name__")):
            users = [cell for cell in cells if self._is_users(getattr(cell, "__module__", None))]
            is_wrapper = self._is_users(function.__module__)
            variants = is_wrapper and getattr(function, "registry", None)  # of `singledispatch`
            return function.__module__, function.__qualname__, users, variants
        codes = list(nested(code))
        names = {name for inner in codes for name in inner.co_names}
        self._names |= names
        read = globals_read(code)
        reached = {
            name: value
            for name, value in sorted(function.__globals__.items())
            if name in read - {"__file__"}
            or (_evaluates(names, read) and not name.startswith("__"))
        }
        modules = [m for inner in codes for m in users_imports(inner, function.__globals__)]
        attributes = {k: v for k, v in vars(function).items() if k not in OUR_MARKS}
        defaults = function.__defaults__, function.__kwdefaults__
        beside = sources_beside(code.co_filename) if names & ANY_MODULE else []
        texts = [text for inner in codes for text in inner.co_consts if isinstance(text, str)]
        folder = Path(code.co_filename).parent
        files = [content for text in texts for content in files_named(text, folder)]
        variables = {t: os.environ[t] for t in texts if names & ENVIRONMENT and t in os.environ}
        inputs = defaults, cells, attributes, reached, modules, beside, files, variables
        return function_syntax(code) or code, inputs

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


def _evaluates(names: set[str], read: set[str]) -> bool:
    """The built-in `eval` or `sys.modules`, and not a network's methods of those names."""
    return bool(read & ANY_GLOBAL) or {"sys", "modules"} <= names


def _is_bookkeeping(name: str, value: object) -> bool:
    """What Python and dataclasses add to a class."""
    if isinstance(value, types.MemberDescriptorType) or name in ("_abc_impl", *OUR_MARKS):
        return True
    code = getattr(inspect.unwrap(value), "__code__", None) if callable(value) else None
    is_written = code is not None and code.co_filename != "<string>"
    return name.startswith("__") and not is_written and not isinstance(value, classmethod)
