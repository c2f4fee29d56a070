"""MLflow's copy of a store stays its own, current and whole."""

import os
import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient
from ray import tune

from raysweep.store import Store
from raysweep.tracking import connect
from raysweep.tracking.catch_up import CatchUp
from raysweep.tracking.mirror import Mirror, Snapshot
from tests.simulation import agenda_for, simulate
from tests.support import cli_trial, cut_short, mlflow_runs, raysweep, write_photos, write_sweep
from tests.test_tracking import mirrored, record

pytestmark = pytest.mark.slow

GRID = {"lorot.weight": tune.grid_search([0.1, 0.2])}


@pytest.fixture
def own_database(cli, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")


def test_a_moved_store_keeps_its_artifacts_to_itself(cli, own_database, root, store, tmp_path):
    cli(file := write_sweep(tmp_path, "{}", "seeds=1"))
    moved = store.local.rename(tmp_path / "moved λ")
    raysweep(file, "--store", moved)
    raysweep("export", "mine", "--out", tmp_path / "model", "--store", moved)
    assert not store.local.exists() and list(moved.glob("artifacts/**/model.onnx"))


def test_on_a_shared_server_a_store_touches_only_its_own_runs(
    library, store, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/server.db")
    simulate(agenda_for(library, store, GRID, seeds=1))
    CatchUp(store).copy_changes()
    with Mirror(store, "simulated") as mirror:
        mirror.show(Snapshot("live", record("live", "running")))

    def first_stores_runs():
        runs = mlflow_runs(store, "simulated") + mlflow_runs(store, "simulated", summaries=True)
        return [run.to_dictionary() for run in runs]

    before = first_stores_runs()
    for other in (
        Store(tmp_path / "other"),
        Store(shutil.copytree(store.local, tmp_path / "copy")),
    ):
        simulate(agenda := agenda_for(library, other, GRID, {"train.lr": 0.5}, seeds=1))
        with Mirror(other, "simulated", sole_writer=True) as mirror:
            mirror.show_board(agenda.record, now=True)
    assert first_stores_runs() == before
    assert len(connect(store).search_experiments(filter_string="name LIKE 'simulated%'")) == 3


def test_ranks_are_current_after_a_search_has_gone_on(library, store):
    for trials in (2, 12):
        space = {"lorot.weight": tune.uniform(0, 1)}
        simulate(agenda_for(library, store, space, trials=trials, finalists=2, seeds=1))
        CatchUp(store).copy_changes()
    rows = (run.data.metrics for run in mlflow_runs(store, "simulated", summaries=True))
    assert sorted(row["rank"] for row in rows if "rank" in row) == [1, 2]


def test_one_bad_item_never_blocks_the_rest(store, monkeypatch, capsys):
    create = MlflowClient.create_run

    def as_strict_as_postgresql(*arguments, run_name, **options):
        if len(run_name) > 250 or run_name == "bad":
            raise ValueError("refused")
        return create(*arguments, run_name=run_name, **options)

    monkeypatch.setattr(MlflowClient, "create_run", as_strict_as_postgresql)
    monkeypatch.setattr("raysweep.tracking.mirror.SECONDS_TO_OUTLAST_A_LOCK", 5)
    found = mirrored(store, record("bad"), record("long" * 99), record("good"))
    assert sorted(name[:4] for name in found) == ["good", "long"]
    assert "MLflow lacks trial bad" in capsys.readouterr().err


def test_names_that_are_not_utf_8_reach_mlflow(cli, own_database, store, tmp_path):
    latin = os.fsdecode(b"caf\xe9")
    for number, site in enumerate(["east", latin]):
        write_photos(tmp_path / "photos" / site, range(number, 60, 2), classes=("a", "b", latin))
    cli_trial(cli, {"data.source": tmp_path / "photos"})
    (run,) = mlflow_runs(store, "trials")
    assert run.info.status == "FINISHED" and run.data.params["classes"].startswith("a, b, caf")


def test_on_databricks_an_experiment_is_a_path(store, monkeypatch):
    from raysweep.tracking.experiment import Experiment

    client = connect(store)
    monkeypatch.setattr(MlflowClient, "tracking_uri", "databricks")
    monkeypatch.setattr("raysweep.tracking.experiment.connect", lambda _: client)
    monkeypatch.chdir(store.local)
    assert Path(client.get_experiment(Experiment(store, "mine").id).name).is_absolute()


def test_a_damaged_database_is_set_aside_and_filled_again(cli, own_database, store, tmp_path):
    cli(write_sweep(tmp_path, "{}", "seeds=2"))
    cli_trial(cli, {"seed": 9})
    cut_short(store.local / "mlflow.db")
    copy = Store(shutil.copytree(store.local, tmp_path / "new process"))
    CatchUp(copy).copy_changes()
    assert (len(mlflow_runs(copy, "mine")), len(mlflow_runs(copy, "trials"))) == (2, 1)
    assert (copy.local / "mlflow.damaged").exists()
