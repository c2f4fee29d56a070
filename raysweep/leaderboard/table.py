"""Which columns a leaderboard shows, and what must be said beneath it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from raysweep.leaderboard import Leaderboard, Row, Statistic, describe, run_name, short
from raysweep.leaderboard.published import Published, published

# In order. The other scores and AUPR are in the JSON, the CSV and MLflow.
SHOWN = (
    r"val/[^/]+",
    r"domain/.+/accuracy",
    r"test/[^/]+",
    r"oracle/accuracy",
    r"ood/(?!mean/)[^/]+/auroc",
    r"ood/mean/auroc",
    r"ood/mean/fpr95",
)

PRETEXT = (r"pretrain/(?!deepcluster)[^/]+/accuracy", r"pretrain/gabor/loss", r"pretrain/[^/]+/nmi")

MOST_PRUNED = 10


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
    papers = [published(row, board.sweep) for row in board.rows]
    if any(papers):
        header.append("published")
        for line, paper in zip(cells, papers, strict=True):
            line.append(
                f"{next(iter(paper.metrics.values())):.2f}{'!' * bool(paper.differences)}"
                if paper
                else ""
            )
    return Table(header, cells, notes(board) + _about_papers(filter(None, papers)))


def varied_keys(board: Leaderboard) -> list[str]:
    """What defines the baseline goes in a note, unless other rows vary it too."""
    rows = [row for row in board.rows if row.role != "baseline"]
    return list(dict.fromkeys(key for row in rows for key in row.config))


def all_metrics(board: Leaderboard) -> list[str]:
    return list(dict.fromkeys(name for row in board.rows for name in row.by_seed))


def shown_metrics(board: Leaderboard) -> list[str]:
    present = all_metrics(board)
    patterns = SHOWN if any(name.startswith("test/") for name in present) else SHOWN + PRETEXT
    matching = [
        name for pattern in patterns for name in sorted(present) if re.fullmatch(pattern, name)
    ]
    matching = [name for name in matching if _adds_something(name, board)]
    return list(dict.fromkeys([*(n for n in board.sweep.objectives if n in present), *matching]))


def _adds_something(metric: str, board: Leaderboard) -> bool:
    if metric.endswith("/top5"):
        return board.sweep.recipe == "imagenet"
    if metric.endswith("/balanced_accuracy") and board.sweep.recipe != "imbalanced":
        plain = metric.replace("balanced_", "")
        figures = (entry.metrics for entry in board.sweep.entries if metric in entry.metrics)
        return any(abs(own[metric] - own[plain]) > 10 for own in figures)
    return True


def heading(metric: str) -> str:
    return f"{metric} (ID positive)" if metric.endswith("/fpr95") else metric


def notes(board: Leaderboard) -> list[str]:
    lines = []
    if objectives := " and ".join(board.sweep.objectives):
        apart = f", separately for each {' and '.join(board.sweep.per)}" if board.sweep.per else ""
        lines.append(f"Ranked by {objectives}{apart}. Test figures play no part in it.")
    for row in board.rows:
        own = {key: value for key, value in row.config.items() if key not in board.sweep.per}
        own.pop("data.target", None)
        if row.role == "baseline" and own:
            lines.append(f"The baseline is {describe(own)}.")
        if row.role == "selected":
            lines.append(
                "Report the selected row. Each target is a source in the other folds, so only a "
                "choice made per target keeps it unseen:"
            )
            lines += [f"  {entry.target}: {describe(entry.settings)}" for entry in row.entries]
    if "oracle/accuracy" in all_metrics(board):
        lines.append("oracle is the best epoch on test data. It is for comparing with papers only.")
    if any(row.pareto for row in board.rows):
        lines.append("* is on the Pareto front.")
    if any(row.role == "search" for row in board.rows):
        lines.append("Search rows share one seed. Only the finalists, on fresh seeds, are ranked.")
    if any(len(row.seeds) > 1 for row in board.rows):
        lines.append("± is the sample standard deviation over n seeds.")
        shared = board.sweep.config.get("pretrain.seed", 0) is not None
        names = all_metrics(board)
        if shared and "test/accuracy" in names and any(n.startswith("pretrain/") for n in names):
            lines.append("The seeds share their pretraining, so ± covers finetuning only.")
    pruned = [entry for entry in board.sweep.entries if entry.status == "pruned" and entry.error]
    lines += [f"Pruned {run_name(entry)}: {entry.error}." for entry in pruned[:MOST_PRUNED]]
    if len(pruned) > MOST_PRUNED:
        lines.append(f"--format json says why {len(pruned) - MOST_PRUNED} more were pruned.")
    errors = {e.error: e for e in board.sweep.entries if e.error and e.status != "pruned"}
    for error, entry in errors.items():
        again = f"raysweep trial {entry.trial}{board.sweep.store_option}"
        lines.append(f"{entry.status.capitalize()}: {error}. Reproduce: {again}")
    return list(dict.fromkeys(lines + board.sweep.notes))


def _about_papers(papers: Iterable[Published]) -> list[str]:
    lines, differences = [], []
    for paper in papers:
        lines.append(f"published is {next(iter(paper.metrics))} in {paper.source}.")
        differences += paper.differences
    if differences:
        one_for_each_setting = {text.partition(" is ")[0]: text for text in differences}
        lines.append(f"! is not comparable: {'; '.join(one_for_each_setting.values())}.")
    return list(dict.fromkeys(lines))


def _kind(row: Row) -> str:
    if row.status == "finished":
        return row.role
    return f"baseline, {row.status}" if row.role == "baseline" else row.status


def _figure(statistic: Statistic | None, name: str) -> str:
    if statistic is None:
        return ""
    digits = 3 if name.endswith(("/loss", "/nmi")) else 1
    spread = "" if statistic.std is None else f" ±{statistic.std:.{digits}f}"
    return f"{statistic.mean:.{digits}f}{spread}"
