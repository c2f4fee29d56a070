"""Results, on stdout."""

from itertools import zip_longest

from rich.cells import cell_len, set_cell_size

from raysweep.leaderboard import Leaderboard
from raysweep.leaderboard.formats import FORMATS
from raysweep.leaderboard.table import tabulate
from raysweep.leaderboard.verdict import verdicts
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
    print(*table.notes, "", *verdicts(board), sep="\n")


def print_table(header: list[str], cells: list[list[str]]) -> None:
    """At its natural width, with no figure cut. Rich's tables take seconds for a large sweep."""
    stacked = [name.split("\n")[::-1] for name in header]
    headings = list(zip_longest(*stacked, fillvalue=""))[::-1]
    widths = [max(map(cell_len, column)) for column in zip(*headings, *cells, strict=True)]
    lines = [*headings, ["─" * width for width in widths], *cells]
    print("\n".join("  ".join(map(set_cell_size, line, widths)).rstrip() for line in lines))
