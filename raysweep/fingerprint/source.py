"""What a piece of code says, and what it reads and imports."""

import ast
import dis
import importlib.util
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from raysweep.usercode import is_users_file


def nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested(constant)


def globals_read(code: types.CodeType) -> set[str]:
    steps = (step for inner in nested(code) for step in dis.get_instructions(inner))
    return {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


def function_syntax(code: types.CodeType) -> str | None:
    """Its source without comments, docstrings or layout, unless the file is gone or was edited."""
    with suppress(OSError, SyntaxError, ValueError):
        tree, codes = _parse(Path(code.co_filename).read_bytes())
        if code in codes:
            nodes = (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.Lambda))
            here = (n for n in nodes if _first_line(n) == code.co_firstlineno)
            return code.co_name + "\n".join(map(ast.unparse, here))
    return None


def class_statements(kind: type) -> list[ast.stmt]:
    """Its body apart from methods, since dataclasses and the like hide what they make of it."""
    with suppress(OSError, SyntaxError, ValueError, KeyError, AttributeError):
        tree, _ = _parse(Path(str(sys.modules[kind.__module__].__file__)).read_bytes())
        own = (n for n in ast.walk(tree) if isinstance(n, ast.ClassDef) and n.name == kind.__name__)
        return [line for node in own for line in node.body if not isinstance(line, ast.FunctionDef)]
    return []


def _first_line(node: ast.FunctionDef | ast.Lambda) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


@lru_cache(maxsize=32)
def _parse(source: bytes) -> tuple[ast.AST, list[types.CodeType]]:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            node.body = node.body[1:]
    return tree, list(nested(compile(source, "", "exec", dont_inherit=True)))


def sources_beside(file: str) -> list[bytes]:
    """For code that imports a module by a computed name, which could be any of these."""
    folder = Path(file).parent
    found = {*folder.glob("*.py"), *folder.glob("[!.]*/*.py")} - {Path(file)}
    return [path.read_bytes() for path in sorted(found)]


def users_imports(code: types.CodeType, scope: Mapping[str, Any]) -> Iterator[types.ModuleType]:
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
