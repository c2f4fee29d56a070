"""The commands that take results elsewhere: report and predict."""

import json
from collections.abc import Sequence
from pathlib import Path

import typer

from raysweep.api.exporting import made_folder, unless_mlflow_is_down
from raysweep.cli.output import print_table
from raysweep.console import stderr
from raysweep.leaderboard import Leaderboard
from raysweep.leaderboard.formats import csv_of
from raysweep.store import Store


def make_report(store: Store, sweep: str | None, data_root: str | None, out: Path | None) -> None:
    board = Leaderboard.of(store.sweep(sweep))
    from raysweep.report.page import write_report
    from raysweep.tracking.artifacts import log_report

    page = write_report(
        board, store, data_root, made_folder(out or Path(f"{board.sweep.name}-report"))
    )
    print(page)
    with unless_mlflow_is_down("report"):
        log_report(store, board.sweep.name, page)


def print_predictions(model: Path, paths: Sequence[Path], format: str) -> None:
    from raysweep.report.predict import Predictor, image_files

    predictions = list(Predictor.of_export(model).predict(image_files(paths)))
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
