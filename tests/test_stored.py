"""A store of each released format, which every later version must open whole."""

import json
import shutil
from pathlib import Path

import pytest

from raysweep.leaderboard import Leaderboard
from raysweep.leaderboard.formats import as_json
from raysweep.models import ModelSettings
from raysweep.models.weights import parse
from raysweep.restore import stored_config
from raysweep.store import FORMAT, Store
from raysweep.training.checkpoint import _parse
from tests.standins import write_standins
from tests.support import exported, json_of, options

STORED = Path(__file__).with_name("stored")
SHORT = {"model.backbone": "tiny", "data.size": 16, "train.epochs": 2, "train.precision": "fp32"}


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_it_opens_with_the_same_leaderboard_settings_weights_and_checkpoint(version, tmp_path):
    store = Store(shutil.copytree(STORED / f"format-{version}", tmp_path / "runs"))
    expected = json.loads((store.local / "leaderboard.json").read_text())
    rows = json.loads(as_json(Leaderboard.of(sweep := store.sweep("kept"))))
    assert [
        {key: row[key] for key in old} for row, old in zip(rows, expected, strict=True)
    ] == expected
    assert {entry.status for entry in sweep.entries} >= {"finished", "pruned"}

    for entry in sweep.entries:
        record = store.trial(entry.trial)
        assert record.metrics == entry.metrics
        assert stored_config(record).effective().items() >= record.config.items()
    for stage in store.weight_sizes():
        assert store.stage(stage).curves["train/loss"]
        assert parse(stage, store.weights(stage)).fit_to(ModelSettings(backbone="tiny").build(16))
    (checkpoint,) = store.files.list("checkpoints")
    assert _parse(store.files.read(f"checkpoints/{checkpoint.name}"))["position"]["epoch"] == 1


@pytest.fixture
def trained(request, cli, store, tmp_path, monkeypatch):
    """Fills `store` with a short lorot_lambda and a single trial, in that format."""
    shutil.copytree(STORED / f"format-{request.param}-trained", store.local, dirs_exist_ok=True)
    monkeypatch.setenv("RAYSWEEP_DATA", str(write_standins(tmp_path / "data")))
    return request.param


EACH_FORMAT = pytest.mark.parametrize("trained", range(1, FORMAT + 1), indirect=True)


@pytest.mark.slow
@EACH_FORMAT
def test_running_its_sweep_again_trains_nothing(trained, cli):
    before = json_of(cli, "leaderboard", "lorot_lambda")
    assert "0 to run" in cli("lorot_lambda", "--trials=2", "--seeds=1", *options(SHORT)).err
    assert json_of(cli, "leaderboard", "lorot_lambda") == before
    assert sorted(row["kind"] for row in json_of(cli, "list")) == ["sweep", "trial"]


@pytest.mark.slow
@EACH_FORMAT
def test_it_exports_what_its_release_exported(trained, cli, store, tmp_path):
    if trained > 1:
        shutil.rmtree(tmp_path / "data")
    # The single trial has the knn score, and test images among its training images.
    for what, expected in json.loads((store.local / "exports.json").read_text()).items():
        cli("export", what, "--out", tmp_path / "model")
        about = exported(tmp_path / "model")
        assert about["trial"] == expected["trial"]
        assert about["ood"]["threshold"] == pytest.approx(expected["threshold"], rel=1e-3)


def test_an_efficientnet_from_format_1_keeps_the_normalisation_that_it_trained_with(store):
    fields = json.loads(next(STORED.glob("format-1/trials/*")).read_text())
    fields["config"]["model.backbone"] = "torchvision/efficientnet_v2_l"
    store.files.write("trials/old.json", json.dumps(fields).encode())
    model = stored_config(store.result("old")).model.architecture(False)
    assert model.identity() == {"backbone": "torchvision/efficientnet_v2_l", "sobel": False}
