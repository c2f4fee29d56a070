"""The mirror of the store in MLflow."""

import os
from typing import TYPE_CHECKING

from filelock import FileLock

from raysweep.store import Store
from raysweep.tracking.database import DATABASE, repair

if TYPE_CHECKING:
    from mlflow import MlflowClient

# MLflow reads these as it is imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
# We retry by ourselves, and MLflow's own retries would hold up the exit for minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")


def has_own_database() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def tracking_uri(store: Store) -> str:
    from sqlalchemy import URL

    default = URL.create("sqlite", database=str(store.local / DATABASE)).render_as_string()
    return os.environ.get("MLFLOW_TRACKING_URI") or default


def connect(store: Store) -> "MlflowClient":
    from mlflow import MlflowClient

    store.local.mkdir(parents=True, exist_ok=True)
    # Processes that create one SQLite database together crash in its migrations.
    with FileLock(store.local / "mlflow.lock"):
        if has_own_database():
            repair(store.local)
        return MlflowClient(tracking_uri(store))
