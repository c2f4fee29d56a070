import os
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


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
