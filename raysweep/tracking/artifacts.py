"""Reports and exported models in MLflow."""

from pathlib import Path

from raysweep.environment import variables
from raysweep.store import Store
from raysweep.store.records import TrialRecord
from raysweep.tracking import tracking_uri
from raysweep.tracking.board import sweep_run
from raysweep.tracking.experiment import Experiment
from raysweep.tracking.mirror import Snapshot, single_experiment


def log_report(store: Store, sweep: str, page: Path) -> None:
    experiment = Experiment(store, sweep)
    experiment.client.log_text(sweep_run(experiment), page.read_text("utf-8"), "report.html")


def log_model(store: Store, run: str, record: TrialRecord, folder: Path) -> str:
    """Log an export with its trial's run, and return the model's URI."""
    import mlflow.onnx
    import onnx

    experiment = Experiment(store, run or single_experiment(record))
    experiment.write(Snapshot.single(record))
    with (
        variables(MLFLOW_TRACKING_URI=tracking_uri(store)),
        mlflow.start_run(experiment.runs[record.id].id, experiment.id),
    ):
        model = mlflow.onnx.log_model(
            onnx.load(folder / "model.onnx"),
            name="classifier",
            pip_requirements=["onnx", "onnxruntime"],
            onnx_execution_providers=["CPUExecutionProvider"],
            extra_files=[str(folder / "model.json")],
        )
    return model.model_uri
