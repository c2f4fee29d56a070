import importlib
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import ONNX Runtime before raysweep


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keeps the tests away from the user's cache, store, MLflow server and Ray."""
    for name in ("RAYSWEEP_DATA", "RAYSWEEP_STORE", "MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    os.environ["RAYSWEEP_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture
def store(tmp_path):
    from raysweep.store import Store

    store = Store(tmp_path / "runs")
    store.prepare()
    return store


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """A data root with a few tiny datasets. Tests must not change it."""
    from tests.support import write_datasets

    return write_datasets(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def library(root, private_environment):
    from raysweep.data.library import Library

    return Library(root)


@pytest.fixture
def real_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real datasets")
    return SHARED_DATA


@pytest.fixture(scope="session")
def shared_mlflow(tmp_path_factory):
    """One database for many stores, since making one takes seconds."""
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture
def forget_users_code():
    """A function that leaves nothing of any sweep file, as in a new process."""
    from raysweep.config import LOSS_TERMS
    from raysweep.evaluation.scores import SCORES
    from raysweep.models import USERS_BACKBONES

    path, modules = list(sys.path), set(sys.modules)
    registries = [(registry, dict(registry)) for registry in (LOSS_TERMS, SCORES)]

    def forget():
        sys.path[:] = path
        for registry, ours in registries:
            registry.clear()
            registry.update(ours)
        USERS_BACKBONES.clear()
        for name in set(sys.modules) - modules:
            if name.startswith("my_"):
                del sys.modules[name]
        importlib.invalidate_caches()

    yield forget
    forget()


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path, root, store, shared_mlflow, forget_users_code):
    """Runs a command in this process, which saves starting torch and Ray. Trials run in turn."""
    from raysweep.cli import main
    from tests.simulation import train_in_turn

    monkeypatch.setenv("RAYSWEEP_DATA", str(root))
    monkeypatch.setenv("RAYSWEEP_STORE", str(store.local))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", shared_mlflow)
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray started"))
    monkeypatch.setattr("raysweep.api.sweeping.private_ray", lambda *_, **__: nullcontext())
    monkeypatch.setattr("raysweep.api.sweeping.send_users_code", lambda _: None)
    monkeypatch.setattr("raysweep.api.sweeping.work_through", train_in_turn)

    def call(*arguments, code=0):
        forget_users_code()
        monkeypatch.setattr(sys, "argv", ["raysweep", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        output = capsys.readouterr()
        assert exit.value.code == code, output.err
        return output

    return call
