"""From what the user typed to a sweep or a configuration."""

import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from raysweep.config import Config, Overrides
from raysweep.errors import InputError, unknown
from raysweep.provenance import PACKAGE
from raysweep.recipes import RECIPES
from raysweep.recipes.demo import shrink
from raysweep.search.sweep import Sweep
from raysweep.store import Store
from raysweep.usercode import blame


def bundled_sweeps() -> dict[str, Path]:
    """They are inside an installed package, and beside the package in a checkout."""
    folder = next(
        place for place in (PACKAGE / "sweeps", PACKAGE.parent / "sweeps") if place.is_dir()
    )
    return {file.stem: file for file in folder.glob("*.py")}


def load_sweep(what: str, **budget: Any) -> Sweep:
    file = Path(what) if Path(what).is_file() else bundled_sweeps().get(what)
    if file is None:
        raise InputError(
            f"There is no file {what}. {unknown('sweep', Path(what).stem, bundled_sweeps())}"
        )
    file = file.resolve()
    sys.path.append(str(file.parent))  # for the modules beside it
    sys.dont_write_bytecode = True  # Python's cache can miss a quick edit
    module = sys.modules["__sweep__"] = ModuleType("__sweep__")
    module.__file__ = str(file)
    try:
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        raise InputError(blame(error) or f"{file}: {type(error).__name__}: {error}") from None
    if not isinstance(sweep := getattr(module, "sweep", None), Sweep):
        raise InputError(f"{file} must define `sweep = Sweep(...)`.")
    given = {name: count for name, count in budget.items() if count}
    return replace(sweep, config=replace(sweep.config, origin=str(file)), **given)


def load_config(what: str, pins: Overrides, demo: bool, store: Store) -> Config:
    if what in RECIPES:
        config = RECIPES[what]()
    elif what.isalnum() and (record := store.trial(what)):
        try:
            config = Config().set(record.config)
            config.model.check()
        except InputError:  # it needs a task or a backbone from its sweep file
            load_sweep(record.origin)
            config = Config(origin=record.origin).set(record.config)
    elif what.endswith(".py") or what in bundled_sweeps():
        config = load_sweep(what).config
    else:
        raise unknown("recipe, sweep or trial id", what, {*RECIPES, *bundled_sweeps()})
    return (shrink(config) if demo else config).set(pins)
