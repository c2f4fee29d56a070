"""Runs keep their names, results and best weights, and lost weights can be trained again."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from ray import tune

from raysweep.evaluation.scores.distances import Mahalanobis
from raysweep.leaderboard import Leaderboard, retention
from raysweep.trial import Trial
from tests.simulation import agenda_for, by_weight, simulate
from tests.support import (
    CPU,
    PRETRAINING,
    cli_trial,
    cut_short,
    exported,
    json_of,
    pretrained,
    toy,
    write_sweep,
)

GRID = '{"lorot.weight": tune.grid_search([0.1, 0.2, 0.3, 0.4, 0.5])}'
SMALL = 'seeds=1, baseline={"train.tasks": "none"}'


def trials_of(cli, name):
    return [trial for row in json_of(cli, "leaderboard", name) for trial in row["trials"]]


def names(cli):
    return sorted(row["name"] for row in json_of(cli, "list"))


@pytest.mark.slow
@pytest.mark.parametrize("change", ["data.source=others", "train.epochs=1"])
def test_a_rerun_with_other_data_or_settings_harms_no_earlier_run(
    cli, store, tmp_path, monkeypatch, change
):
    cli(file := write_sweep(tmp_path, GRID, SMALL + ", keep=1"))
    first, weights = json_of(cli, "leaderboard"), set(store.weight_sizes())
    second = cli(file, "--set", change)
    cli("clean")
    assert weights <= set(store.weight_sizes()) and "mine@2" in second.err
    assert names(cli) == ["mine@1", "mine@2"]
    assert json_of(cli, "leaderboard", "mine@1") == first != json_of(cli, "leaderboard", "mine")
    cli("export", "mine@1", "--out", tmp_path / "model")
    assert exported(tmp_path / "model")["trial"] in first[0]["trials"]

    with monkeypatch.context() as one_core:
        one_core.setattr("joblib.cpu_count", lambda: 1)
        assert "needs 2 workers" in cli(file, "--set=workers=2", code=2).err
    assert "0 to run" in cli(file).err and names(cli) == ["mine@1", "mine@2"]
    assert json_of(cli, "leaderboard", "mine") == first


@pytest.mark.slow
def test_files_of_one_name_do_not_collide(cli, tmp_path):
    one = write_sweep(tmp_path / "a", '{"lorot.weight": 0.1}', "seeds=1")
    other = write_sweep(tmp_path / "b", GRID, "seeds=1")
    cli(one), cli(other)
    assert (len(trials_of(cli, one)), len(trials_of(cli, other))) == (1, 5)
    cli(shutil.move(one, write_sweep(tmp_path / "moved")))
    assert names(cli) == ["mine@1", "mine@2"]


@pytest.mark.slow
def test_list_shows_named_runs_and_single_trials(cli, tmp_path):
    file = write_sweep(tmp_path, more="trials=2, seeds=1, finalists=1")
    cli(file, "--name", "first try λ")
    cli(file, "--name", "first try λ", "--trials", 3, "--seeds", 2)
    single = cli_trial(cli, {"data.source": "others"})
    best = json_of(cli, "leaderboard", "first try λ")[0]["metrics"]["val/auroc"]["mean"]
    assert [(row["name"], row["data"], row["best"]) for row in json_of(cli, "list")] == [
        (single["id"], "others", single["metrics"]["val/accuracy"]),
        ("first try λ", "colours", best),
    ]
    assert f"val/auroc {best:.2f}" in cli("list").out
    for name in ("a/b", "a@2", " ", "λ" * 99):
        assert "name" in cli(file, "--name", name, code=2).err


def test_nothing_is_deleted_from_a_row_with_seeds_still_to_run(library, store, monkeypatch):
    space = {"lorot.weight": tune.grid_search([0.3, 0.31, 0.32, 0.33, 0.8, 0.9, 0.7, 0.6])}
    simulate(agenda_for(library, store, space, seeds=1))
    first_seeds = set(store.weight_sizes())
    monkeypatch.setattr(retention, "BYTES_PER_SWEEP", len(b"weights"))
    simulate(agenda_for(library, store, space, seeds=2), slots=1, stop_after=3)
    assert first_seeds <= set(store.weight_sizes())


def test_search_trials_go_before_ranked_rows_and_every_fold_keeps_its_best(
    library, store, monkeypatch
):
    monkeypatch.setattr(retention, "BYTES_PER_SWEEP", 3 * 4 * len(b"weights"))
    sites = {"data.source": "sites", "data.target": "each"}
    space = {"lorot.weight": tune.uniform(0, 1)}
    simulate(agenda_for(library, store, space, sites, trials=5, finalists=4, seeds=1))
    ranked = [row for row in Leaderboard.of(store.sweep()).rows if row.rank]
    assert set(store.weight_sizes()) == {row.entries[0].stages[-1] for row in ranked}


def test_a_sweep_that_names_no_winner_keeps_a_model_of_each_row(library, store):
    space = {"lorot.weight": tune.grid_search([0.1, 0.2, 0.3, 0.4, 0.5])}
    simulate(agenda := agenda_for(library, store, space, maximize=None, seeds=2, keep=1))
    assert set(store.weight_sizes()) == {e.stages[-1] for e in agenda.record.entries if not e.seed}


@pytest.mark.slow
def test_one_command_trains_deleted_weights_again_and_they_then_stay(cli, store, tmp_path):
    cli(write_sweep(tmp_path, GRID, "seeds=1, keep=1"))
    before = store.result(worst := trials_of(cli, "mine")[-1])
    command = cli("export", worst, "--out", tmp_path / "model", code=2).err.partition("raysweep ")[
        2
    ]
    assert command.startswith(f"trial {worst}")
    cli(*command.split())
    cli("clean")
    cli("export", worst, "--out", tmp_path / "model")
    assert exported(tmp_path / "model")["metrics"] == before.metrics


@pytest.mark.slow
def test_weights_that_are_cut_short_are_named_and_trained_again(cli, store, tmp_path):
    chain = PRETRAINING | {"pretrain.tasks": "rotation"}
    record = store.result(cli_trial(cli, chain)["id"])
    whole = {file: file.read_bytes() for file in store.local.glob("stages/*.safetensors")}
    for file in whole:
        cut_short(file)
    error = cli("export", record.id, "--out", tmp_path / "model", code=2).err
    assert f"{record.stages[-1]}.safetensors is damaged" in error and "raysweep trial" in error
    cli("trial", record.id)
    assert whole == {file: file.read_bytes() for file in whole}

    for file in whole:
        cut_short(file)
    cli(write_sweep(tmp_path, GRID, "seeds=1", **chain, **{"ood.extra": "knn"}))
    assert {entry.status for entry in store.sweep().entries} == {"finished"}


def test_two_processes_that_need_one_stage_train_it_once(library, store):
    stages = [
        Trial.plan(pretrained("rotation", {"seed": n}), library).run_stage(0, store, CPU)
        for n in (0, 1)
    ]
    both_began = threading.Barrier(2)

    def epochs_trained(reports):
        next(reports)
        both_began.wait()
        return sum(bool(report.metrics) for report in reports)

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(epochs_trained, stages)) == [0, 2]


@pytest.mark.slow
def test_a_failure_in_evaluation_fails_only_that_trial(cli, store, tmp_path, monkeypatch):
    monkeypatch.setattr(Mahalanobis, "score", lambda *_: 1 / 0)
    space = '{"ood.extra": tune.grid_search(["mahalanobis", "none"])}'
    cli(write_sweep(tmp_path, space, "seeds=1"))
    assert [entry.status for entry in store.sweep().entries] == ["failed", "finished"]


def test_a_narrower_search_reuses_the_suggestions_that_still_fit(library, store):
    simulate(wide := agenda_for(library, store, {"lorot.weight": tune.uniform(0, 1)}, trials=8))
    narrow = agenda_for(library, store, {"lorot.weight": tune.uniform(0, 0.5)}, trials=8)
    started = {job.trial for job in simulate(narrow, by_weight)}
    fitting = {e.trial for e in wide.record.entries if e.params.get("lorot.weight", 1) <= 0.5}
    assert fitting and fitting <= {e.trial for e in narrow.record.entries} - started
    assert len(store.sweep_names()) == 2


def test_fewer_finalists_make_another_run(library, store):
    space = {"lorot.weight": tune.uniform(0, 1)}
    simulate(agenda_for(library, store, space, trials=4))
    assert not simulate(agenda_for(library, store, space, trials=4, finalists=1))
    assert sorted(store.sweep_names()) == ["simulated", "simulated@2"]


def test_the_score_is_part_of_the_id_even_with_no_ood_set(library):
    alone = {"data.ood": "none", "data.ood_val": "none"}
    assert len({Trial.plan(toy(alone | {"ood.score": s}), library).id for s in ("kl", "knn")}) == 2
