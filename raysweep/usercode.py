"""Users' own tasks and backbones: running their files, and telling them from ours."""

import sys
import sysconfig
import traceback
import types
from contextvars import ContextVar
from pathlib import Path

from raysweep.errors import InputError

_NOT_USERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")),
    str(Path(__file__).parent) + "/",
    "<frozen",
)
_loading = ContextVar("loading", default=False)


def is_users_file(file: str | None) -> bool:
    return bool(file) and not str(file).startswith(_NOT_USERS) and "site-packages" not in str(file)


def run_file(name: str | Path) -> types.ModuleType:
    """Run a sweep file, which can import the modules beside it."""
    file = Path(name).resolve()
    sys.path.append(str(file.parent))
    sys.dont_write_bytecode = True  # Python's cache can miss a quick edit
    module = sys.modules["__sweep__"] = types.ModuleType("__sweep__")
    module.__file__ = str(file)
    before = _loading.set(True)
    try:
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        raise InputError(blame(error) or f"{file}: {type(error).__name__}: {error}") from None
    finally:
        _loading.reset(before)
    return module


def is_loading_sweep_file() -> bool:
    return _loading.get()


def main_script() -> str:
    """The user's script that Python is running, if it is not a notebook or a tool."""
    file = getattr(sys.modules["__main__"], "__file__", None)
    return (
        str(Path(file).resolve()) if file and is_users_file(file) and Path(file).is_file() else ""
    )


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
