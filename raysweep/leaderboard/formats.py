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


def as_records(board: Leaderboard) -> list[dict[str, object]]:
    """A flat dict for each row, with each metric's mean under its name and then its `std`."""
    keys, names = varied_keys(board), all_metrics(board)
    records = []
    for row in board.rows:
        record: dict[str, object] = {"rank": row.rank, "role": row.role, "status": row.status}
        record |= {key: row.config.get(key) for key in keys} | {"n": len(row.seeds)}
        for name in names:
            record[name], record[f"{name} std"] = row.metrics.get(name) or (None, None)
        records.append(record)
    return records


def as_csv(board: Leaderboard) -> str:
    records, metrics = as_records(board), set(all_metrics(board))
    header = [f"{key} mean" if key in metrics else key for key in next(iter(records), ())]
    return csv_of([header, *(record.values() for record in records)])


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
