"""Results, on stdout."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from raysweep.leaderboard import Leaderboard
from raysweep.leaderboard.formats import FORMATS
from raysweep.leaderboard.table import tabulate
from raysweep.store.records import SweepRecord


def print_leaderboard(sweep: SweepRecord, format: str = "table") -> None:
    board = Leaderboard.of(sweep)
    if format in FORMATS:
        print(FORMATS[format](board))
        return
    table = tabulate(board)
    print(sweep.name)
    # Stacked headings keep the table narrow.
    header = [
        name.replace("/", "\n").replace(".", "\n").replace(" (", "\n(") for name in table.header
    ]
    print_table(header, table.cells)
    print("\n".join(table.notes))


def print_table(header: list[str], cells: list[list[str]]) -> None:
    """At its natural width: a figure that wraps is better than one that is cut."""
    table = RichTable(
        *header, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0)
    )
    for line in cells:
        table.add_row(*line)
    Console(width=10_000, markup=False, highlight=False, emoji=False).print(table)
