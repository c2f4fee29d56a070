"""The commands that take results elsewhere: report, export and predict."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer

from raysweep.cli.options import sweep_name
from raysweep.cli.output import print_table
from raysweep.console import stderr
from raysweep.errors import InputError, redact
from raysweep.leaderboard import Leaderboard, run_name
from raysweep.leaderboard.formats import csv_of
from raysweep.leaderboard.selection import best_first, signed
from raysweep.store import Store


def make_report(store: Store, sweep: str | None, data_root: str | None, out: Path | None) -> None:
    board = Leaderboard.of(store.sweep(sweep))
    from raysweep.report.page import write_report
    from raysweep.tracking.artifacts import log_report

    page = write_report(board, store, data_root, _folder(out or Path(f"{board.sweep.name}-report")))
    print(page)
    with _unless_mlflow_is_down("report"):
        log_report(store, board.sweep.name, page)


def export_model(store: Store, what: str, demo: bool, data_root: str | None, out: Path) -> None:
    is_trial = what.isalnum() and store.trial(what)
    experiment, trial = (
        _experiment_of(what, store) if is_trial else _winner(store, sweep_name(what, demo))
    )
    from raysweep.report.export import export
    from raysweep.restore import Restored
    from raysweep.tracking.artifacts import log_model

    model = Restored.of(trial, store, data_root)
    export(model, _folder(out))
    if not model.trial.data.val:
        stderr.print("The trial had no validation data, so the model has no OOD threshold.")
    print(out)
    with _unless_mlflow_is_down("model"):
        stderr.print(f"In MLflow it is {log_model(store, experiment, model.record, out)}")


def print_predictions(model: Path, paths: Sequence[Path], format: str) -> None:
    from raysweep.report.predict import Predictor, image_files

    predictions = list(Predictor(model).predict(image_files(paths)))
    header = ["path", "label", "confidence", "unknown"]
    read = [prediction for prediction in predictions if not prediction.error]
    lines = [[getattr(prediction, name) for name in header] for prediction in read]
    if format == "json":
        print(json.dumps([dict(zip(header, line, strict=True)) for line in lines]))
    elif format == "csv":
        print(csv_of([header, *lines]))
    else:
        words = {True: "unknown", False: "", None: ""}
        print_table(
            header, [[p.path, str(p.label), f"{p.confidence:.3f}", words[p.unknown]] for p in read]
        )
    if faults := [f"{p.path} ({p.error})" for p in predictions if p.error]:
        stderr.print(f"{len(faults)} images cannot be read:", *faults, sep="\n  ", style="red")
        raise typer.Exit(2)


def _winner(store: Store, sweep: str) -> tuple[str, str]:
    """The first-ranked row's best trial by validation, even if that row is the baseline."""
    board = Leaderboard.of(store.sweep(sweep))
    if (
        not (row := next((row for row in board.rows if row.rank == 1), None))
        or len(board.sections) > 1
    ):
        raise InputError(
            f"{sweep} has no single winner. Export a trial id from `leaderboard --format json`."
        )
    entry = row.entries[
        best_first([signed(e.metrics, board.sweep.objectives) for e in row.entries])[0]
    ]
    stderr.print(f"Exporting trial {entry.trial}: {run_name(entry)}")
    return sweep, entry.trial


def _experiment_of(trial: str, store: Store) -> tuple[str, str]:
    holding = (
        n for n in store.sweep_names() if any(e.trial == trial for e in store.sweep(n).entries)
    )
    return next(holding, "trials"), trial


def _folder(out: Path) -> Path:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {out}: {error.strerror}.") from None
    return out


@contextmanager
def _unless_mlflow_is_down(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the files are written, whatever MLflow does
        stderr.print(f"The {what} is not in MLflow: {redact(str(error))[:300]}", style="yellow")
