"""What a user does on the laptop, with checks. `test_ray_up.py` runs it inside `lab.sh`."""

import json
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import boto3
import pytest
from moto.server import ThreadedMotoServer

from raysweep.search.launched import Cluster
from raysweep.store import Store
from tests.support import command, mlflow_runs, raysweep, started, wait_for

STORE = "s3://results/runs"
SWEEP = "sweeps/lorot_lambda.py"
SMALL = [f"--set={text}" for text in sys.argv[2:]]


def ray(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "ray.scripts.scripts", *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def first_line(*arguments):
    return raysweep(SWEEP, *SMALL, "--dry-run", *arguments).stderr.splitlines()[0]


def hosts(store, name):
    results = (store.result(entry.trial) for entry in store.sweep(name).entries)
    return {result.provenance["hosts"] for result in results if result}


def main(data):
    logging.getLogger("werkzeug").disabled = True
    ThreadedMotoServer("10.77.0.1", 9000, verbose=False).start()
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="results")
    for file in data.glob("*/*.parquet"):
        s3.upload_file(str(file), "results", f"data/{file.relative_to(data)}")
    store = Store(STORE)

    ray("up", "cluster.yaml", "--yes", "--disable-usage-stats")
    done = raysweep(SWEEP, *SMALL, "--trials", 4, "--seeds", 1)
    assert done.stderr.startswith("lorot_lambda runs on the cluster raysweep-lab"), done.stderr
    assert done.stdout.startswith("lorot_lambda\n") and "baseline" in done.stdout
    assert hosts(store, "lorot_lambda") == {"host2", "host3"}
    with (
        Cluster.read(Path("cluster.yaml")).dashboard() as dashboard,
        pytest.raises(HTTPError, match="401"),
    ):
        urlopen(dashboard + "/api/jobs/")
    with pytest.raises(OSError, match="refused"):
        urlopen("http://10.77.0.2:8265")

    # Three workers on two hosts of two cores, with a task from a module beside the sweep file.
    raysweep("mine/wide.py", *SMALL, "--set=workers=3")
    assert hosts(store, "wide") == {"host2,host3"}
    unshared = raysweep("mine/wide.py", *SMALL, "--store", "/mnt/runs", code=2)
    assert "On 10.77.0.3: the store /mnt/runs is not shared" in unshared.stderr

    endless = command("mine/wide.py", *SMALL, "--set=train.epochs=1000000", "--name=endless")
    with started(endless) as laptop:
        wait_for(lambda: "endless" in store.sweep_names())
        wait_for(lambda: store.sweep("endless").entries[0].status == "running")
        os.killpg(laptop.pid, signal.SIGKILL)  # the lid closes
    with started(endless) as laptop:
        assert any("Reattaching" in line for line in laptop.stderr)
        raysweep("stop", "endless")
        assert laptop.wait(60) != 0
    assert store.sweep("endless").entries[0].status == "killed"

    on_head = ray(
        "exec",
        "cluster.yaml",
        " ".join(["cd raysweep && python -m raysweep", SWEEP, *SMALL, "--trials 4 --seeds 1"]),
    )
    assert "runs on this machine's cluster" in on_head and "0 to run" in on_head

    subprocess.run(["ip", "link", "set", "out2", "down"], check=True)
    assert "Cannot reach the cluster" in raysweep(SWEEP, *SMALL, code=2).stderr
    subprocess.run(["ip", "link", "set", "out2", "up"], check=True)

    ray("down", "cluster.yaml", "--yes")
    assert first_line("--data-root", data) == "lorot_lambda runs on this machine"
    rows = json.loads(raysweep("leaderboard", "lorot_lambda", "--format", "json").stdout)
    assert [row["rank"] for row in rows[:4]] == [1, 2, 3, 4]
    with started(command("ui", "lorot_lambda")) as ui:
        assert ui.stdout.readline().startswith("http://127.0.0.1")
    assert [run.info.status for run in mlflow_runs(store, "lorot_lambda")] == ["FINISHED"] * 8


if __name__ == "__main__":
    main(Path(sys.argv[1]))
