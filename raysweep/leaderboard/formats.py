"""A leaderboard as text for other programs. Users' names stay text in each format."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from raysweep.leaderboard import Leaderboard
from raysweep.leaderboard.published import published
from raysweep.leaderboard.table import Table, all_metrics, tabulate, varied_keys
from raysweep.leaderboard.verdict import verdicts

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # they would be arguments of \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "\n": " ",
}


def as_json(board: Leaderboard) -> str:
    rows = [
        {
            "rank": row.rank,
            "role": row.role,
            "status": row.status,
            "reason": next((entry.error for entry in row.entries if entry.error), None),
            "pareto": row.pareto,
            "config": row.config,
            "seeds": row.seeds,
            "trials": [entry.trial for entry in row.entries],
            "metrics": {name: statistic._asdict() for name, statistic in row.metrics.items()},
            "published": (paper := published(row, board.sweep)) and vars(paper),
        }
        for row in board.rows
    ]
    return "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]"


def as_csv(board: Leaderboard) -> str:
    keys = varied_keys(board)
    columns = [(name, part) for name in all_metrics(board) for part in ("mean", "std")]
    lines: list[Iterable[object]] = [
        ["rank", "role", "status", *keys, "n", *(f"{name} {part}" for name, part in columns)]
    ]
    for row in board.rows:
        figures = (getattr(row.metrics.get(name), part, None) for name, part in columns)
        settings = map(row.config.get, keys)
        lines.append([row.rank, row.role, row.status, *settings, len(row.seeds), *figures])
    return csv_of(lines)


def csv_of(lines: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_not_a_formula, line) for line in lines)
    return text.getvalue().rstrip("\n")


def as_markdown(board: Leaderboard) -> str:
    def escaped(text: str) -> str:
        # An underscore between letters is not emphasis, and setting names are full of them.
        return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", text.replace("\n", " "))

    table = tabulate(board)
    lines = [table.header, ["---"] * len(table.header), *table.cells]
    rows = ["| " + " | ".join(map(escaped, line)) + " |" for line in lines]
    return "\n".join([*rows, "", *(f"- {escaped(note)}" for note in table.notes + verdicts(board))])


def as_latex(board: Leaderboard) -> str:
    table = tabulate(board)
    return latex_of(replace(table, notes=table.notes + verdicts(board)))


def latex_of(table: Table) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

    return "\n".join(
        [
            *("% " + " ".join(note.split()) for note in table.notes),
            rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
            r"\hline",
            line(table.header),
            r"\hline",
            *map(line, table.cells),
            r"\hline",
            r"\end{tabular}",
        ]
    )


def _not_a_formula(cell: object) -> object:
    dangerous = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if dangerous else cell


FORMATS: dict[str, Callable[[Leaderboard], str]] = {
    "json": as_json,
    "csv": as_csv,
    "markdown": as_markdown,
    "latex": as_latex,
}
