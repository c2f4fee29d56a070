"""A sweep's leaderboard as MLflow runs, so that sorting the runs table gives our ranking.

Each row is a run with the means, and its trials are nested under it. Whatever is not ranked is
nested too, under a run without figures, so it never sorts among the rows.
"""

import time

from mlflow.entities import Metric, Param

from raysweep.hashing import digest
from raysweep.leaderboard import Leaderboard, Row, settings_name, short
from raysweep.leaderboard.formats import FORMATS
from raysweep.store.records import SweepRecord
from raysweep.tracking.experiment import Experiment, safe_name, safe_text

SWEEP, SEARCH, UNRANKED = "sweep", "search", "unranked"
ROW = "row-"
HEADINGS = {SWEEP: "leaderboard and report", SEARCH: "search", UNRANKED: "unfinished or earlier"}


def write_board(experiment: Experiment, sweep: SweepRecord) -> None:
    board, parents = Leaderboard.of(sweep), {}
    for row in board.rows:
        if row.role == "search" or row.status != "finished":
            parent = SEARCH if row.role == "search" else UNRANKED
        else:
            parents[parent := _write_row(experiment, row, sweep)] = ""
        if row.role != "selected":  # its trials belong to other rows
            parents |= {entry.trial: parent for entry in row.entries}

    for key in [key for key in experiment.runs if key not in HEADINGS]:
        if key.startswith(ROW) and key not in parents:  # its rank could not be taken back
            experiment.delete(key)
            continue
        parent = parents.get(key, UNRANKED)
        experiment.nest(key, parent and experiment.summary_run(parent, HEADINGS.get(parent, "")).id)
    run = sweep_run(experiment)
    for suffix, format in (("md", "markdown"), ("csv", "csv")):
        experiment.client.log_text(
            run, safe_text(FORMATS[format](board), None), f"leaderboard.{suffix}"
        )


def sweep_run(experiment: Experiment) -> str:
    return experiment.summary_run(SWEEP, HEADINGS[SWEEP]).id


def _write_row(experiment: Experiment, row: Row, sweep: SweepRecord) -> str:
    key = ROW + digest(row.role, row.config, sweep.config, sweep.fingerprints)
    name = row.role if row.role in ("baseline", "selected") else settings_name(row.config)
    run = experiment.summary_run(key, name)
    figures = {safe_name(name): statistic.mean for name, statistic in row.metrics.items()}
    figures |= {"seeds": len(row.seeds)} | ({"rank": row.rank} if row.rank else {})
    if changed := figures.items() - run.figures.items():  # mostly just the rank
        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, 0) for name, value in changed]
        params = [Param(safe_name(k), safe_text(short(v))) for k, v in row.config.items()]
        experiment.client.log_batch(run.id, metrics, [] if run.figures else params)
        run.figures = figures
    return key
