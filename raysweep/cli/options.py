"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from raysweep.errors import InputError
from raysweep.files import DEFAULT_DATA_ROOT, DEFAULT_STORE
from raysweep.store.runs import family

Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, or pin a searched one."),
]
Demo = Annotated[bool, typer.Option("--demo", help="A small network and built-in data, offline.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would be done.")]
DataRoot = Annotated[
    str | None,
    typer.Option(
        envvar="RAYSWEEP_DATA", show_default=DEFAULT_DATA_ROOT, help="The datasets' folder or URI."
    ),
]
StoreLocation = Annotated[
    str | None,
    typer.Option(
        "--store",
        envvar="RAYSWEEP_STORE",
        show_default=DEFAULT_STORE,
        help="The results' folder or URI.",
    ),
]
Address = Annotated[
    str | None, typer.Option(envvar="RAY_ADDRESS", help="A running Ray, or `local`.")
]
ClusterFile = Annotated[Path | None, typer.Option("--cluster", help="The file given to `ray up`.")]
SweepName = Annotated[
    str | None, typer.Argument(help="A run's name, or its sweep file. The latest by default.")
]
OwnCode = Annotated[
    Path | None,
    typer.Option("--sweep", help="The file with the trial's own code, if it has moved."),
]


def parse_sets(sets: list[str] | None) -> dict[str, str]:
    pins = {}
    for text in sets or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as train.epochs=10, not {text!r}.")
        pins[key.strip()] = value
    return pins


def as_arguments(sets: list[str] | None, **options: object) -> list[str]:
    """The options that were given, to pass on to a job."""
    arguments = [f"--set={text}" for text in sets or ()]
    for name, value in options.items():
        if value:
            arguments += ["--" + name.replace("_", "-"), *([] if value is True else [str(value)])]
    return arguments


def sweep_name(what: str, demo: bool) -> str:
    name = Path(what).name.removesuffix(".py")
    return f"{name.removesuffix('-demo')}-demo" if demo and name == family(name) else name
