"""The `raysweep` command. Each command imports what it needs, so that the light ones stay quick."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from raysweep.console import stderr
from raysweep.errors import Diverged, InputError, MissingData
from raysweep.usercode import blame

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    help="Find the self-supervised task and settings that make a classifier robust.\n\n"
    "Start with: raysweep lorot_lambda --demo",
)

Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, or pin a searched one."),
]
Demo = Annotated[bool, typer.Option("--demo", help="A small network and built-in data, offline.")]
DataRoot = Annotated[
    Path | None,
    typer.Option(envvar="RAYSWEEP_DATA", show_default="data", help="Where datasets are kept."),
]
StoreLocation = Annotated[
    str | None,
    typer.Option("--store", envvar="RAYSWEEP_STORE", show_default="runs", help="Where results go."),
]
SweepName = Annotated[
    str | None, typer.Argument(help="A sweep's name or file. The latest by default.")
]


@app.command()
def run(
    sweep: Annotated[str, typer.Argument(help="A sweep file, or a bundled sweep's name.")],
    sets: Sets = None,
    trials: Annotated[int | None, typer.Option(min=1, help="How many settings to search.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="Seeds for each ranked row.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and plan only.")] = False,
    demo: Demo = False,
    address: Annotated[
        str | None, typer.Option(envvar="RAY_ADDRESS", help="A running Ray, or `local`.")
    ] = None,
    data_root: DataRoot = None,
    store: StoreLocation = None,
) -> None:
    """Run, resume or extend a sweep. The word `run` can be left out."""
    pins = _parse_sets(sets)
    from raysweep.cli.loading import load_plan
    from raysweep.cli.sweep import run_sweep
    from raysweep.store import Store

    plan = load_plan(sweep, pins, demo, data_root, Store(store), trials=trials, seeds=seeds)
    run_sweep(plan, address, dry_run)


@app.command()
def trial(
    what: Annotated[str, typer.Argument(help="A recipe, a sweep file, or an earlier trial's id.")],
    sets: Sets = None,
    demo: Demo = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    data_root: DataRoot = None,
    store: StoreLocation = None,
) -> None:
    """Run one trial on this machine."""
    pins = _parse_sets(sets)
    from raysweep.cli.loading import load_config
    from raysweep.cli.trial import run_trial
    from raysweep.data.library import Library
    from raysweep.store import Store

    results = Store(store)
    run_trial(load_config(what, pins, demo, results), Library(data_root), results, demo, as_json)


@app.command()
def leaderboard(
    sweep: SweepName = None,
    format: Literal["table", "json", "csv", "markdown", "latex"] = "table",
    demo: Demo = False,
    store: StoreLocation = None,
) -> None:
    """Print a sweep's results."""
    from raysweep.cli.output import print_leaderboard, stored_sweep
    from raysweep.store import Store

    print_leaderboard(stored_sweep(Store(store), sweep, demo), format)


@app.command()
def ui(
    sweep: SweepName = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, show_default="5000")] = None,
    demo: Demo = False,
    store: StoreLocation = None,
) -> None:
    """Browse the results in MLflow."""
    from raysweep.cli.ui import open_ui
    from raysweep.store import Store

    open_ui(Store(store), sweep, demo, port)


@app.command()
def data(
    source: Annotated[str, typer.Argument(help="A known name, a path, or a Hugging Face id.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print it all as JSON.")] = False,
    preview: Annotated[
        Path | None, typer.Option(help="Draw what each task shows the network.")
    ] = None,
    sweep: Annotated[
        str | None, typer.Option(help="Preview with this sweep's settings and tasks.")
    ] = None,
    sets: Sets = None,
    data_root: DataRoot = None,
) -> None:
    """Fetch, check and describe a dataset."""
    from raysweep.cli.data import describe_data, preview_data
    from raysweep.data.library import Library

    library = Library(data_root)
    describe_data(source, library, as_json)
    if preview:
        preview_data(source, library, preview, sweep, _parse_sets(sets))


def main() -> None:
    arguments = sys.argv[1:]
    commands = {
        command.callback.__name__ for command in app.registered_commands if command.callback
    }
    if arguments and arguments[0] not in {*commands, "-h", "--help"}:
        arguments.insert(0, "run")
    try:
        app(arguments, prog_name="raysweep")
    except InputError as error:
        stderr.print(f"Error: {error}", style="red")
        if isinstance(error, MissingData) and arguments[0] in ("run", "trial"):
            stderr.print(f"To try it without any data: raysweep {_demo_command(arguments)}")
        sys.exit(2)
    except Diverged as error:
        stderr.print(f"Diverged: {error}.", style="red")
        sys.exit(1)
    except Exception as error:
        # A trial keeps its traceback, since people run it to debug.
        if arguments[0] == "trial" or not (message := blame(error)):
            raise
        stderr.print(f"Error: {message}", style="red")
        sys.exit(2)


def _demo_command(arguments: list[str]) -> str:
    import shlex

    command = typer.main.get_command(app).commands[arguments[0]]  # type: ignore[attr-defined]
    given = command.make_context(arguments[0], arguments[1:]).params
    words = ["trial", given["what"]] if arguments[0] == "trial" else [given["sweep"]]
    return shlex.join([*words, "--demo"])


def _parse_sets(sets: list[str] | None) -> dict[str, str]:
    pins = {}
    for text in sets or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as train.epochs=10, not {text!r}.")
        pins[key.strip()] = value
    return pins
