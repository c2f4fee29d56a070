"""Which columns a leaderboard shows, and what must be said beneath it."""

import re
from dataclasses import dataclass

from raysweep.leaderboard import Leaderboard, Row, Statistic, short

# In order. The other scores and AUPR are in the JSON, the CSV and MLflow.
SHOWN = (
    r"val/[^/]+",
    r"domain/.+/accuracy",
    r"test/[^/]+",
    r"ood/(?!mean/)[^/]+/auroc",
    r"ood/mean/auroc",
    r"ood/mean/fpr95",
)


@dataclass(frozen=True)
class Table:
    header: list[str]
    cells: list[list[str]]
    notes: list[str]


def tabulate(board: Leaderboard) -> Table:
    keys, names = varied_keys(board), shown_metrics(board)
    header = ["#", "row", *keys, "n", *map(heading, names)]
    cells = [
        [
            f"{row.rank or ''}{'*' if row.pareto else ''}",
            _kind(row),
            *(short(row.config[key]) if key in row.config else "" for key in keys),
            str(len(row.seeds)),
            *(_figure(row.metrics.get(name), name) for name in names),
        ]
        for row in board.rows
    ]
    return Table(header, cells, notes(board))


def varied_keys(board: Leaderboard) -> list[str]:
    return list(dict.fromkeys(key for row in board.rows for key in row.config))


def all_metrics(board: Leaderboard) -> list[str]:
    return list(dict.fromkeys(name for row in board.rows for name in row.metrics))


def shown_metrics(board: Leaderboard) -> list[str]:
    present = all_metrics(board)
    matching = [name for pattern in SHOWN for name in present if re.fullmatch(pattern, name)]
    return list(dict.fromkeys([*(n for n in board.sweep.objectives if n in present), *matching]))


def heading(metric: str) -> str:
    return f"{metric} (ID positive)" if metric.endswith("/fpr95") else metric


def notes(board: Leaderboard) -> list[str]:
    lines = []
    if objectives := " and ".join(board.sweep.objectives):
        lines.append(f"Ranked by {objectives}. Test figures play no part in it.")
    else:
        lines.append("This sweep has no objective, so it names no winner.")
    if any(row.pareto for row in board.rows):
        lines.append("* is on the Pareto front.")
    if any(row.role == "search" for row in board.rows):
        lines.append("Search rows share one seed. Only the finalists, on fresh seeds, are ranked.")
    if any(len(row.seeds) > 1 for row in board.rows):
        lines.append("± is the sample standard deviation over n seeds.")
    errors = {entry.error: entry for entry in board.sweep.entries if entry.error}
    for error, entry in errors.items():
        lines.append(
            f"{entry.status.capitalize()}: {error}. Reproduce: raysweep trial {entry.trial}"
        )
    return lines + board.sweep.notes


def _kind(row: Row) -> str:
    if row.status == "finished":
        return row.role
    return f"baseline, {row.status}" if row.role == "baseline" else row.status


def _figure(statistic: Statistic | None, name: str) -> str:
    if statistic is None:
        return ""
    digits = 3 if name.endswith("/loss") else 1
    spread = "" if statistic.std is None else f" ±{statistic.std:.{digits}f}"
    return f"{statistic.mean:.{digits}f}{spread}"
