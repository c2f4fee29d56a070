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

STORED = Path(__file__).with_name("stored")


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
