"""From Python: running, reading results, Optuna's parts, time limits and data in memory."""

import json
import subprocess
import sys

import numpy as np
import optuna
import pandas as pd
import pytest
import torch
from PIL import Image
from ray import tune
from torch.utils.data import TensorDataset
from torchvision import datasets, transforms

import raysweep
from raysweep import Sweep
from raysweep.data.library import Library
from raysweep.errors import InputError, SweepFailed
from raysweep.search import clock
from raysweep.search.agenda import Agenda
from raysweep.search.plan import Plan
from tests.simulation import agenda_for, by_weight, entries, simulate
from tests.support import TOY, json_of, toy, write_photos, write_sweep

SEARCH = {"lorot.weight": tune.uniform(0, 1)}
NO_OOD = {"data.ood": "none", "data.ood_val": "none"}


def small_sweep(space=SEARCH, **changes):
    options = {"baseline": {"train.tasks": "none"}, "trials": 3, "seeds": 2, "finalists": 1}
    return Sweep(toy(changes), space, maximize="val/accuracy", **options)


def test_a_run_from_python_is_the_run_that_the_commands_see(cli, store):
    result = small_sweep().run("mine <b>")
    board, rows = result.leaderboard(), json_of(cli, "leaderboard", "mine <b>")
    assert board["role"].tolist() == [row["role"] for row in rows]
    assert board["test/accuracy"].tolist() == [r["metrics"]["test/accuracy"]["mean"] for r in rows]
    trials = result.trials().set_index("id")
    assert len(trials) == 7 and set(trials["seed"]) == {0, 1, 2}
    assert trials.loc[result.best.id, "val/accuracy"] == result.best.metrics["val/accuracy"]
    assert result.best.id in rows[0]["trials"] and result.verdict.startswith("Verdict")
    assert "mine &lt;b&gt;" in result._repr_html_()

    again = raysweep.load("mine <b>", store.local)
    pd.testing.assert_frame_equal(again.trials(), result.trials())
    assert raysweep.load(result.best.id).curves().index.tolist() == [1, 2]
    (study,) = again.studies.values()
    searched = trials[trials["role"] == "search"]
    assert [own.value for own in study.trials] == searched["val/accuracy"].tolist()
    assert study.trials[0].distributions["lorot.weight"].high == 1
    assert len(study.trials[0].intermediate_values) == 2


def test_reading_a_result_imports_no_torch_or_ray(cli, store):
    small_sweep({}).run()
    code = "import raysweep, sys; raysweep.load().trials(); print(*sys.modules)"
    assert not {"torch", "ray"} & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


def test_a_trial_predicts_as_its_export_does(cli, tmp_path):
    photos = write_photos(tmp_path / "photos", range(30), side=24)
    trial = raysweep.run_trial(toy(NO_OOD | {"data.source": photos}))
    exported = pd.DataFrame(json_of(cli, "predict", trial.export(tmp_path / "model"), photos))
    ours = trial.predict(photos)
    columns = ["path", "label", "confidence"]
    pd.testing.assert_frame_equal(ours[columns], exported[columns], atol=1e-4)
    # One validation image lies exactly on the threshold.
    assert (ours["unknown"] != exported["unknown"]).sum() <= 1
    tested = trial.outputs("test")
    scores = ours.set_index("path").loc[tested.names, "score"]
    assert scores.tolist() == pytest.approx(tested.scores["kl"], abs=1e-4)
    picture = Image.open(ours["path"][0])
    as_tensor = transforms.ToTensor()(picture)
    for given in (picture, [np.asarray(picture)], as_tensor, as_tensor[None]):
        assert trial.predict(given)["score"].tolist() == pytest.approx([ours["score"][0]], abs=1e-5)


def test_each_held_out_domain_has_its_own_best(cli):
    result = small_sweep({}, **{"data.source": "sites", "data.target": "east,west"}).run()
    with pytest.raises(InputError, match=r"best_for\('east'\)"):
        result.best.predict([])
    assert result.best_for("west").config["data.target"] == "west"


def test_a_sweep_in_which_nothing_finishes_raises_with_the_cause(cli):
    with pytest.raises(SweepFailed, match=r"No trial finished: .*not finite"):
        small_sweep({}, **{"train.lr": 1e30, "train.optimizer": "sgd"}).run()


def test_a_sweep_file_cannot_start_a_sweep_while_it_is_loaded(cli, tmp_path):
    file = write_sweep(tmp_path)
    file.write_text(file.read_text() + "sweep.run()\n")
    assert "__main__" in cli(file, code=2).err


def weights_tried(agenda):
    return [entry.params["lorot.weight"] for entry in entries(agenda, "search")]


def test_a_seeded_sampler_gives_its_own_points_also_after_a_restart(library, store):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(7))
    expected = [study.ask().suggest_float("lorot.weight", 0, 1) for _ in range(6)]
    for trials in (3, 6):
        sampler = optuna.samplers.RandomSampler(7)
        simulate(
            agenda := agenda_for(library, store, SEARCH, trials=trials, sampler=sampler, seeds=1)
        )
    assert weights_tried(agenda) == expected


def test_a_grid_sampler_ends_with_its_grid(library, store):
    sampler = optuna.samplers.GridSampler({"lorot.weight": [0.1, 0.5, 0.9]})
    simulate(agenda := agenda_for(library, store, SEARCH, sampler=sampler, seeds=1))
    assert (
        sorted(weights_tried(agenda)) == [0.1, 0.5, 0.9] and len(entries(agenda, "finalist")) == 3
    )


@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_a_pruner_sees_epochs_and_the_objective_alone(library, store, direction):
    seen = []

    class Watching(optuna.pruners.MedianPruner):
        def prune(self, study, trial):
            seen.append((trial.params, trial.user_attrs, trial.intermediate_values))
            return super().prune(study, trial)

    goal = {"maximize": None, direction: "val/auroc"}
    options = {"pruner": Watching(1, n_warmup_steps=3), "sampler": optuna.samplers.RandomSampler(0)}
    simulate(
        agenda := agenda_for(library, store, SEARCH, trials=10, seeds=1, **goal, **options), slots=1
    )
    scores = {own: by_weight(own.settings)["val/auroc"] for own in entries(agenda, "search")}
    pruned = [own for own in scores if own.status == "pruned"]
    assert pruned and all("after epoch 3 of 10" in own.error for own in pruned)
    assert {"maximize": max, "minimize": min}[direction](
        scores, key=scores.get
    ).status == "finished"
    assert {value for *_, curve in seen for value in curve.values()} == set(scores.values())


@pytest.mark.parametrize("keywords", [{"sampler": "tpe"}, {"pruner": optuna.pruners.MedianPruner}])
def test_what_is_not_optunas_is_refused(keywords):
    with pytest.raises(InputError, match="one of Optuna's"):
        Sweep(toy(), SEARCH, **keywords)


@pytest.mark.parametrize(
    ("text", "seconds"), [(90, 90), ("90m", 5400), ("1.5 h", 5400), ("2d", 172800)]
)
def test_time_limits(text, seconds):
    assert clock.seconds_in(text) == seconds


@pytest.mark.parametrize("text", ["0", "-5", "soon", "5x", "nan"])
def test_a_bad_time_limit_is_refused(cli, text):
    assert "time limit" in cli("lorot_lambda", f"--time={text}", code=2).err


def run_against_the_clock(library, store, monkeypatch, space, limit, **changes):
    """Each epoch takes a second, so each trial takes ten. Returns the agenda and the time used."""
    now = [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    config, baseline = toy({"train.epochs": 10, **changes}), {"train.tasks": "none"}
    sweep = Sweep(config, space, baseline=baseline, maximize="val/auroc", trials=1000)
    agenda = Agenda(Plan("timed", sweep, library, store, clock=clock.Clock(limit, started=0)))
    agenda.watchers.append(lambda entry, record, progress: now.append(now.pop() + bool(progress)))
    agenda.load()
    simulate(agenda, slots=1)
    return agenda, now[0]


@pytest.mark.parametrize(("limit", "seeds"), [(400, {3}), (150, {2}), (40, {1})])
def test_a_search_ends_in_time_with_ranked_finalists(library, store, monkeypatch, limit, seeds):
    _, used = run_against_the_clock(library, store, monkeypatch, SEARCH, limit)
    assert 0.7 * limit <= used <= limit
    ranked = raysweep.load("timed", store.local).leaderboard().dropna(subset="rank")
    assert ranked["role"][0] == "finalist" and set(ranked["n"]) == seeds


def test_a_grid_out_of_time_ranks_whole_seeds_and_goes_on_later(library, store, monkeypatch):
    grid = {"lorot.weight": tune.grid_search([0.1, 0.3])}
    sites = {"data.source": "sites", "data.target": "east,west"}
    agenda, _ = run_against_the_clock(library, store, monkeypatch, grid, 85, **sites)
    assert len(agenda.record.entries) == 6 and "left 11 trials undone" in agenda.record.notes[-1]
    agenda, used = run_against_the_clock(library, store, monkeypatch, grid, 1000, **sites)
    assert (agenda.record.name, len(agenda.record.entries), used) == ("timed", 18, 110)


def splits(source):
    return Library().splits(toy(NO_OOD | {"data.source": source}).data)


def test_a_dataframe_gives_the_splits_of_its_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = sorted(write_photos(tmp_path / "photos", range(30)).rglob("*.png"))
    frame = pd.DataFrame({"path": [file.relative_to(tmp_path) for file in files]})
    frame["label"] = pd.Categorical([file.parent.name for file in files])
    assert splits(frame).fingerprints() == splits("photos").fingerprints()
    frame.loc[0, "label"] = None
    assert "1 images without a class" in splits(frame).notes[0]


def test_a_dataset_is_the_same_as_pil_images_or_as_tensors(tmp_path):
    photos = write_photos(tmp_path / "photos", range(30))
    kinds = (None, transforms.ToTensor(), transforms.PILToTensor(), np.asarray)
    first, *others = (splits(datasets.ImageFolder(photos, kind)) for kind in kinds)
    assert first.classes == ("cat", "dog", "fox") and sum(map(len, first.sets().values())) == 30
    assert all(other.fingerprints() == first.fingerprints() for other in others)


def test_a_dataset_may_give_domains():
    images, rows = torch.rand(40, 3, 16, 16, generator=torch.manual_seed(0)), torch.arange(40)
    data = splits(TensorDataset(images, rows % 2, rows // 20))
    assert (data.classes, data.train.domain_names) == (("0", "1"), ("0", "1"))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (transforms.RandomHorizontalFlip(), "random transform"),
        (transforms.Normalize(0.5, 0.25), "normalising"),
        (torch.flatten, "Expected an image"),
    ],
)
def test_a_dataset_with_a_harmful_transform_is_refused(tmp_path, step, message):
    steps = transforms.Compose([transforms.ToTensor(), step])
    with pytest.raises(InputError, match=message):
        splits(datasets.ImageFolder(write_photos(tmp_path, range(6)), steps))


SCRIPT = """
import json
import raysweep
from ray import tune

if __name__ == "__main__":
    config = raysweep.recipes.lorot_ood().set({toy})
    for name, trials, limit in ("short", 2, None), ("endless", 10_000, 30):
        space = {{"lorot.weight": tune.uniform(0, 1)}}
        sweep = raysweep.Sweep(config, space, maximize="val/accuracy", trials=trials, seeds=1)
        board = sweep.run(name, time_limit=limit).leaderboard()
        print(json.dumps(board["role"][board["rank"].notna()].tolist()))
"""


@pytest.mark.slow
def test_a_script_runs_two_sweeps_on_ray(root, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT.format(toy=TOY))
    (tmp_path / "data").symlink_to(root)
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    short, endless = map(json.loads, done.stdout.splitlines())
    assert short == ["finalist"] * 2 and set(endless) == {"finalist"}
