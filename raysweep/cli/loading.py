"""From what the user typed to a sweep or a configuration."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from raysweep.api.sweep import Sweep
from raysweep.config import Config, Overrides
from raysweep.errors import InputError, unknown
from raysweep.provenance import PACKAGE
from raysweep.recipes import RECIPES
from raysweep.recipes.demo import shrink
from raysweep.restore import stored_config
from raysweep.store import Store
from raysweep.usercode import run_file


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
    module = run_file(file)
    if not isinstance(sweep := getattr(module, "sweep", None), Sweep):
        raise InputError(f"{file} must define `sweep = Sweep(...)`.")
    given = {name: count for name, count in budget.items() if count}
    return replace(sweep, config=replace(sweep.config, origin=str(file)), **given)


def load_config(
    what: str, pins: Overrides, demo: bool, store: Store, sweep_file: Path | None = None
) -> Config:
    if what in RECIPES:
        config = RECIPES[what]()
    elif what.isalnum() and (record := store.trial(what)):
        config = stored_config(record, sweep_file)
    elif what.endswith(".py") or what in bundled_sweeps():
        config = load_sweep(what).config
    else:
        raise unknown("recipe, sweep or trial id", what, {*RECIPES, *bundled_sweeps()})
    return (shrink(config) if demo else config).set(pins)
