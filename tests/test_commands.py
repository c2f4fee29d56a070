"""The real command, on real Ray and real MLflow."""

import json
import os
import signal
import subprocess
from unittest.mock import MagicMock
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from raysweep.cli.loading import bundled_sweeps
from raysweep.store import Store
from tests.support import (
    TOY,
    command,
    mlflow_runs,
    options,
    raysweep,
    started,
    wait_for,
    write_sweep,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def in_process(cli, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    return cli


def test_a_sweep_from_plan_to_leaderboard_and_mlflow(tmp_path, root, store, in_process):
    file = write_sweep(tmp_path, more='baseline={"train.tasks": "none"}, trials=3, seeds=2')
    done = raysweep(file, "--data-root", root, "--store", store.local)
    assert (
        "11 to run" in done.stderr and "baseline" in done.stdout and "Traceback" not in done.stderr
    )

    rows = json.loads(in_process("leaderboard", "--format", "json").out)
    assert [row["rank"] for row in rows] == [1, 2, 3, 4, None, None, None]
    runs = {run.data.tags["trial"]: run for run in mlflow_runs(store, "mine")}
    assert len(runs) == 11 and {run.info.status for run in runs.values()} == {"FINISHED"}
    result = store.result(rows[0]["trials"][0])
    run = runs[result.id]
    assert result.metrics.items() <= run.data.metrics.items()
    assert run.data.params["train.epochs"] == "2" and run.info.run_name.endswith("seed 1")
    assert (
        run.data.tags["data.train"] == result.fingerprints["train"]
        and run.data.tags["version.source"]
    )

    again = in_process(file)
    assert "0 to run" in again.err and again.out == done.stdout
    assert json.loads(in_process("trial", result.id, "--json").out)["metrics"] == result.metrics

    with subprocess.Popen(
        command("ui", "--store", store.local), stdout=subprocess.PIPE, text=True
    ) as ui:
        link = ui.stdout.readline()
        children = psutil.Process(ui.pid).children(recursive=True)
        api = link.split("#")[0] + f"api/2.0/mlflow/runs/get?run_id={run.info.run_id}"
        served = json.load(build_opener(ProxyHandler({})).open(api, timeout=60))
        ui.terminate()
    assert (
        served["run"]["info"]["run_name"] == run.info.run_name
        and "workflowType=machine_learning" in link
    )
    assert not psutil.wait_procs(children, timeout=20)[1]


def test_ray_stays_on_loopback_curves_arrive_live_and_ctrl_c_leaves_nothing(tmp_path, root, store):
    file = write_sweep(tmp_path, **{"train.epochs": 100_000})
    stock = {name: value for name, value in os.environ.items() if not name.startswith("RAY_ENABLE")}
    arguments = command(file, "--data-root", root, "--store", store.local)
    with started(arguments, env=stock) as sweep:
        try:
            wait_for(lambda: any("val/auroc" in r.data.metrics for r in mlflow_runs(store, "mine")))
            family = [
                psutil.Process(sweep.pid),
                *psutil.Process(sweep.pid).children(recursive=True),
            ]
            sockets = [socket for process in family for socket in process.net_connections()]
            twice = raysweep(*arguments[3:], code=2)
        finally:
            os.killpg(sweep.pid, signal.SIGINT)
            errors = sweep.communicate(timeout=60)[1]
    assert "already running" in twice.stderr
    addresses = {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert sweep.returncode == 130 and "Traceback" not in errors
    assert {run.info.status for run in mlflow_runs(store, "mine")} == {"KILLED"}
    assert not psutil.wait_procs(family, timeout=20)[1]


def test_one_trial_prints_json_and_needs_no_ray(in_process):
    result = json.loads(in_process("trial", "lorot_ood", *options(TOY), "--json").out)
    assert result["config"]["lorot.weight"] == 0.1
    assert {
        "val/accuracy",
        "val/auroc",
        "test/accuracy",
        "ood/grey/fpr95",
        "ood/mean/auroc",
    } <= set(result["metrics"])


@pytest.mark.parametrize("name", sorted(bundled_sweeps()))
def test_every_bundled_sweep_plans_and_trains_all_its_rows_as_a_demo(
    in_process, store, monkeypatch, name
):
    monkeypatch.setattr("raysweep.api.sweeping.Mirror", MagicMock())  # other tests cover MLflow
    output = in_process(name, "--demo", "--dry-run")
    assert f"{name}-demo runs on this machine" in output.err and "Time" in output.err
    assert store.sweep_names() == []
    short = options({"train.epochs": 1, "pretrain.epochs": 1, "data.limit": 60})
    in_process(name, "--demo", "--seeds=1", "--trials=4", *short)
    entries = store.sweep().entries
    assert (
        len(entries) > 2 and [entry.error for entry in entries if entry.status != "finished"] == []
    )


def test_a_plan_of_over_a_day_says_how_to_shrink_it(in_process, tmp_path):
    output = in_process(write_sweep(tmp_path), "--dry-run", "--set", "train.epochs=1e9")
    assert "over a day" in output.err and "--set train.epochs" in output.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lorot_lamda", "Did you mean 'lorot_lambda'?"),
        ("lorot_lambda --set lorot.wieght=1", "Did you mean 'lorot.weight'?"),
        ("lorot_lambda --set train.epochs", "KEY=VALUE"),
        ("lorot_lambda --set model.backbone=resnet_32", "Did you mean 'resnet32'?"),
        ("lorot_lambda --set data.source=nowhere", "raysweep lorot_lambda --demo"),
        ("trial lorot_ood --set data.source=nowhere", "raysweep trial lorot_ood --demo"),
        ("lorot_lambda --demo --set workers=16 --set train.batch_size=8", "at least 32 images"),
        ("lorot_lambda --demo --set workers=500 --set train.batch_size=1000", "needs 500 workers"),
        ("trial lorot_odd", "Did you mean 'lorot_ood'?"),
        ("leaderboard", "There are no sweeps"),
        ("leaderboard nothing", "Unknown sweep"),
    ],
)
def test_bad_input_is_refused_in_a_few_lines(in_process, arguments, message):
    output = in_process(*arguments.split(), code=2)
    assert message in output.err and len(output.err.splitlines()) <= 5 and not output.out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\ny = z", "line 2: NameError"),
        ("sweep = (", "SyntaxError"),
        ("x = 1", "must define `sweep"),
    ],
)
def test_errors_in_a_sweep_file_are_located(in_process, tmp_path, text, message):
    (file := tmp_path / "mine.py").write_text(text)
    assert message in in_process(file, code=2).err


def test_a_sweep_file_saved_on_windows(in_process, tmp_path):
    file = write_sweep(tmp_path)
    file.write_bytes(("# λ" + file.read_text()).replace("\n", "\r\n").encode("utf-8-sig"))
    assert "29 to run" in in_process(file, "--dry-run").err


def test_the_store_is_found_from_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("RAYSWEEP_STORE", str(tmp_path))
    assert Store().local == tmp_path
