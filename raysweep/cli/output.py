"""Results, on stdout."""

import json
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size

from raysweep.leaderboard import Leaderboard
from raysweep.leaderboard.formats import FORMATS
from raysweep.leaderboard.table import heading, tabulate
from raysweep.leaderboard.verdict import verdicts
from raysweep.store.records import SweepRecord, TrialRecord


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


def print_result(result: TrialRecord, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"id": result.id, "config": result.config, "metrics": result.metrics}))
    else:
        # OOD metrics with four parts are those of the scores that were not chosen.
        main = [n for n in result.metrics if not (n.startswith("ood/") and n.count("/") == 3)]
        print_table(["metric", "value"], [[heading(n), f"{result.metrics[n]:.2f}"] for n in main])


def print_table(header: list[str], cells: list[list[str]]) -> None:
    """At its natural width, with no figure cut. Rich's tables take seconds for a large sweep."""
    stacked = [name.split("\n")[::-1] for name in header]
    headings = list(zip_longest(*stacked, fillvalue=""))[::-1]
    widths = [max(map(cell_len, column)) for column in zip(*headings, *cells, strict=True)]
    lines = [*headings, ["─" * width for width in widths], *cells]
    print("\n".join("  ".join(map(set_cell_size, line, widths)).rstrip() for line in lines))
