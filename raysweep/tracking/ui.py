"""MLflow's web interface, served on this machine only."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil
from mlflow import MlflowClient

from raysweep.errors import InputError
from raysweep.ports import comes_to_listen, free_port
from raysweep.store import Store
from raysweep.tracking import tracking_uri
from raysweep.tracking.database import artifacts_uri
from raysweep.tracking.experiment import safe_name

MOST_COLUMNS = 30  # the view has to fit in a tag


def prepare_runs_page(
    client: MlflowClient, experiment_id: str, metrics: Sequence[str], params: Sequence[str]
) -> str:
    """Save a view with these columns, and return its path. A plain link shows no runs table."""
    columns = [f"params.`{safe_name(name)}`" for name in params]
    columns += [f"metrics.`{safe_name(name)}`" for name in metrics[:MOST_COLUMNS]]
    order = {"orderByKey": "metrics.`rank`", "orderByAsc": True} if "rank" in metrics else {}
    view = json.dumps({"selectedColumns": columns, **order})
    client.set_experiment_tag(experiment_id, "mlflow.sharedViewState.raysweep", view)
    query = "workflowType=machine_learning&viewStateShareKey=raysweep"
    return f"/#/experiments/{experiment_id}/runs?{query}"


@contextmanager
def serve(store: Store, port: int | None) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """The address of a running server, and its process."""
    port = _choose_port(port)
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    # One worker and no job runner take a seventh of the memory and start far sooner.
    command += ["--workers", "1", "--no-serve-artifacts"]
    command += ["--default-artifact-root", artifacts_uri(store.local)]
    environment = os.environ | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(store),  # it may hold a password
    }
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            if not comes_to_listen(server, port):
                log.seek(0)
                raise RuntimeError(f"MLflow's server stopped:\n{log.read().decode()}")
            yield f"http://127.0.0.1:{port}", server
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(server.pid).children(recursive=True):
                    child.terminate()
            server.terminate()
            server.wait()


def _choose_port(wanted: int | None) -> int:
    for port in (wanted,) if wanted else (5000, 0):
        with suppress(OSError):
            return free_port(port)
    raise InputError(f"Port {wanted} is taken. Choose another with --port.")
