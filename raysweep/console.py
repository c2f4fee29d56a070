"""Where progress goes: stderr, so that stdout holds only results."""

import io
import os
import sys

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

# Markup is off because messages quote users' names and paths. A notebook gets plain lines too.
stderr = Console(
    stderr=True, force_jupyter=False, markup=False, highlight=False, emoji=False, soft_wrap=True
)


# Set in a Ray job, to a hash of the source on the machine that submitted it.
JOB_VARIABLE = "RAYSWEEP_JOB"
RESULT_MARK = "\x1f"


def announce(where: str) -> None:
    """A command's first line. In a job, the machine that submitted it has said this already."""
    if JOB_VARIABLE not in os.environ:
        stderr.print(where, style="bold")


def prepare_stdout() -> None:
    if JOB_VARIABLE in os.environ:
        # A job's log merges both streams. Marking stdout's lines lets the laptop part them again.
        sys.stdout = _Marked()
    elif isinstance(sys.stdout, io.TextIOWrapper):
        # Results hold ±, λ and users' names, which an older locale cannot encode.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")


class _Marked(io.StringIO):
    _unfinished = ""

    def write(self, text: str) -> int:
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in lines:
            print(RESULT_MARK + line, file=sys.stderr)
        return len(text)


def progress_bars() -> Progress:
    """Bars that vanish when done, and draw nothing into a log file or a notebook."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=stderr,
        transient=True,
        disable=not stderr.file.isatty(),
        redirect_stdout=False,
        refresh_per_second=2,
    )
