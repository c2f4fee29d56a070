"""The `raysweep` command: its entry point, and how errors end it."""

import shlex
import signal
import sys

import typer

from raysweep.cli.commands import app
from raysweep.console import prepare_stdout, stderr
from raysweep.errors import Diverged, InputError, MissingData, StoreError, SweepFailed, redact
from raysweep.usercode import blame


def main() -> None:
    arguments = sys.argv[1:]
    commands = {
        command.name or command.callback.__name__
        for command in app.registered_commands
        if command.callback
    }
    if arguments and arguments[0] not in {*commands, "-h", "--help"}:
        arguments.insert(0, "run")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C, so that all is closed
    prepare_stdout()
    try:
        app(arguments, prog_name="raysweep")
    except MissingData as error:
        _fail(f"{error}{_demo_hint(arguments)}", 2)
    except InputError as error:
        _fail(error, 2)
    except (Diverged, StoreError, SweepFailed) as error:
        _fail(error, 1)
    except Exception as error:
        # A trial keeps its traceback, since people run it to debug.
        if arguments[0] == "trial" or not (message := blame(error)):
            raise
        _fail(message, 2)


def _fail(message: object, code: int) -> None:
    stderr.print(f"Error: {redact(str(message))}", style="red")
    sys.exit(code)


def _demo_hint(arguments: list[str]) -> str:
    if arguments[0] not in ("run", "trial"):
        return ""
    command = typer.main.get_command(app).commands[arguments[0]]  # type: ignore[attr-defined]
    given = command.make_context(arguments[0], arguments[1:]).params
    words = ["trial", given["what"]] if arguments[0] == "trial" else [given["sweep"]]
    return f"\nTo try it without any data: raysweep {shlex.join(words)} --demo"
