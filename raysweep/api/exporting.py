"""Writing a trial's model, and logging it in MLflow."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from raysweep.console import stderr
from raysweep.errors import InputError, redact
from raysweep.store import Store

if TYPE_CHECKING:
    from raysweep.classifier import Classifier


def export_model(model: "Classifier", store: Store, folder: Path, run: str | None = None) -> None:
    """In MLflow it goes under `run`, or else under the latest run that has its trial."""
    from raysweep.report.export import export
    from raysweep.tracking.artifacts import log_model

    export(model, made_folder(folder))
    if model.threshold is None:
        stderr.print("The trial had no validation data, so the model has no OOD threshold.")
    with unless_mlflow_is_down("model"):
        run = _run_holding(model.record.id, store) if run is None else run
        stderr.print(f"In MLflow it is {log_model(store, run, model.record, folder)}")


def _run_holding(trial: str, store: Store) -> str:
    runs = map(store.sweep, store.sweep_names())
    holding = (run.name for run in runs if any(entry.trial == trial for entry in run.entries))
    return next(holding, "")


def made_folder(out: Path) -> Path:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {out}: {error.strerror}.") from None
    return out


@contextmanager
def unless_mlflow_is_down(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the files are written, whatever MLflow does
        stderr.print(f"The {what} is not in MLflow: {redact(str(error))[:300]}", style="yellow")
