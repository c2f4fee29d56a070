"""The list command."""

import json
import time
from typing import Any

from raysweep.cli.output import print_table
from raysweep.leaderboard import Leaderboard, describe
from raysweep.store import Store
from raysweep.store.lock import is_driven_here
from raysweep.store.records import SweepRecord, TrialRecord, source_in
from raysweep.store.runs import addresses, family, single_trials

MOST_DIFFERENCES = 3


def print_list(store: Store, format: str) -> None:
    names, times, finished = addresses(store), store.sweep_times(), store.trial_times()
    runs = [store.sweep(name) for name in names]
    rows = [_of_run(run, names[run.name], times[run.name], runs, store) for run in runs]
    rows += [_of_trial(trial, finished[trial.id]) for trial in single_trials(store, runs)]
    rows.sort(key=lambda row: row["updated"], reverse=True)
    if format == "json":
        print(json.dumps(rows))
    elif not rows:
        print(f"There are no results in {store}.")
    else:
        header = ["name", "data", "status", "trials", "best", "updated", "settings"]
        print_table(header, [_cells(row) for row in rows])


def _of_run(
    run: SweepRecord, name: str, changed: float, runs: list[SweepRecord], store: Store
) -> dict[str, Any]:
    ranked = [row for row in Leaderboard.of(run).rows if row.rank == 1]
    metric = next(iter(run.objectives), None)
    status = "finished"
    if not run.has_ended:
        status = "running" if is_driven_here(store, run.name) else "unfinished"
    namesakes = [other for other in runs if family(other.name) == family(run.name)]
    sources = dict.fromkeys(source_in(entry.config(run.config)) for entry in run.entries)
    return {
        "name": name,
        "kind": "sweep",
        "file": run.file,
        "data": ", ".join(sources),
        "status": status,
        "trials": sum(entry.status == "finished" for entry in run.entries),
        "metric": metric,
        # With several rankings, such as one for each target, there is no single best.
        "best": ranked[0].metrics[metric].mean if metric and len(ranked) == 1 else None,
        "updated": run.updated or changed,
        "settings": {
            key: value
            for key, value in run.config.items()
            if key != "data.source" and any(o.config.get(key, value) != value for o in namesakes)
        },
    }


def _of_trial(trial: TrialRecord, finished: float) -> dict[str, Any]:
    metric = next(
        (n for n in ("val/accuracy", "val/loss", "test/accuracy") if n in trial.metrics), None
    )
    shown = ("model.backbone", "train.tasks", "seed")
    return {
        "name": trial.id,
        "kind": "trial",
        "file": trial.places.get("sweep_file", ""),
        "data": trial.source,
        "status": "finished",
        "trials": 1,
        "metric": metric,
        "best": metric and trial.metrics[metric],
        "updated": finished,
        "settings": {key: trial.config[key] for key in shown if key in trial.config},
    }


def _cells(row: dict[str, Any]) -> list[str]:
    best = "" if row["best"] is None else f"{row['metric']} {row['best']:.2f}"
    settings = describe(dict([*row["settings"].items()][:MOST_DIFFERENCES]))
    more = " …" if len(row["settings"]) > MOST_DIFFERENCES else ""
    facts = row["name"], row["data"], row["status"], str(row["trials"])
    return [
        *facts,
        best,
        time.strftime("%Y-%m-%d %H:%M", time.localtime(row["updated"])),
        settings + more,
    ]
