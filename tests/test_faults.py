"""Workers, nodes and drivers killed at seeded random moments, on real Ray.

RAYSWEEP_FAULT_ROUNDS=5 runs the whole suite: five sweeps of four faults each.
"""

import os
import random
import signal
import time

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

from raysweep.store import Store
from tests.support import command, mlflow_runs, raysweep, run, started, toy, wait_for, write_sweep

pytestmark = pytest.mark.slow

WEIGHTS = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
LONG = {"train.epochs": 140, "train.checkpoint_seconds": 0.3}
QUICK_TO_NOTICE = {
    "health_check_initial_delay_ms": 1000,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 4,
}


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    """A head and two nodes of one core each, all on loopback."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    for name, value in {
        "HOME": str(tmp_path),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": "f" * 64,
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    head = {"num_cpus": 0, "include_dashboard": False, "_system_config": QUICK_TO_NOTICE}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    for _ in range(2):
        cluster.add_node(num_cpus=1)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


def runners():
    """Tune's actors, among the processes that this test has started."""
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            if " ".join(process.cmdline()).startswith(("ray::_Runner", "ray::ResourceTrainable")):
                found.append(process)
        except psutil.Error:
            continue
    return found


def published(store):
    return {
        file.name: file.changed
        for file in store.files.list("stages")
        if file.name.endswith(".json")
    }


def await_training(store):
    """Until a checkpoint is newer than this call."""
    since = time.time()
    wait_for(
        lambda: runners() and any(file.changed > since for file in store.files.list("checkpoints"))
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("RAYSWEEP_FAULT_ROUNDS", 1))))
def test_a_disturbed_sweep_ends_like_an_undisturbed_one(
    cluster, tmp_path, root, library, store, seed
):
    rng, seen = random.Random(seed), {}
    file = write_sweep(
        tmp_path, f'{{"lorot.weight": tune.grid_search({WEIGHTS})}}', "seeds=1", **LONG
    )
    arguments = command(file, "--address", cluster.address, "--data-root", root, "--store", store)
    faults = ["worker", "node", "driver", rng.choice(["worker", "node", "driver"])]
    rng.shuffle(faults)

    fault = "driver"
    while fault == "driver":
        with started(arguments) as driver:
            fault = None
            while faults and fault != "driver":
                await_training(store)
                time.sleep(rng.uniform(0, 0.7))
                seen = published(store) | seen
                if (fault := faults.pop()) == "worker":
                    rng.choice(runners()).kill()
                elif fault == "node":
                    cluster.remove_node(
                        rng.choice(list(cluster.worker_nodes)), allow_graceful=False
                    )
                    cluster.add_node(num_cpus=1)
            if fault == "driver":
                driver.kill()
                wait_for(lambda: not runners())
            else:
                errors = driver.communicate(timeout=300)[1]
                assert driver.returncode == 0, errors

    assert seen.items() <= published(store).items()
    calm = Store(tmp_path.parent / "undisturbed")
    for entry, weight in zip(store.sweep().entries, WEIGHTS, strict=True):
        expected = run(toy(LONG | {"lorot.weight": weight}), library, calm, threads=1)
        assert (entry.metrics, store.result(entry.trial).curves) == (
            expected.metrics,
            expected.curves,
        )
    assert [run.info.status for run in mlflow_runs(store, "mine")] == ["FINISHED"] * len(WEIGHTS)
    assert store.files.list("checkpoints") == []
    ray.init(cluster.address)
    wait_for(lambda: not runners() and ray.available_resources().get("CPU") == 2, 30)


def test_a_killed_search_keeps_its_history_and_its_mlflow_runs(tmp_path, root, store):
    file = write_sweep(tmp_path, more="trials=8, seeds=1, finalists=1", **{"train.epochs": 40})
    arguments = [file, "--data-root", root, "--store", store]
    with started(command(*arguments)) as driver:
        wait_for(lambda: len(published(store)) >= 3 and len(mlflow_runs(store, "mine")) >= 4)
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(signal.SIGKILL)
    assert not psutil.wait_procs(family, timeout=90)[1]
    stages, trials = published(store), [entry.trial for entry in store.sweep().entries]
    runs = {run.data.tags["trial"]: run.info.run_id for run in mlflow_runs(store, "mine")}

    raysweep(*arguments)
    searched = [entry.trial for entry in store.sweep().entries if entry.role == "search"]
    assert len(searched) == 8 and searched[: len(trials)] == trials
    assert stages.items() <= published(store).items()
    after = mlflow_runs(store, "mine")
    assert len(after) == 9 and "RUNNING" not in {run.info.status for run in after}
    assert runs.items() <= {run.data.tags["trial"]: run.info.run_id for run in after}.items()


def test_a_fixed_cluster_refuses_what_it_can_never_supply(cluster, tmp_path, root, store):
    places = "--address", cluster.address, "--data-root", root, "--store", store
    done = raysweep(write_sweep(tmp_path), *places, "--set", "workers=3", code=2)
    assert "needs 3 workers, one device each, but has only 2 CPU cores" in done.stderr
