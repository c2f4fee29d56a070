"""A finished trial exports from the store alone, and an export is whole or not there."""

import errno
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from raysweep import Task
from raysweep.data.decode import decode
from raysweep.data.library import Library
from raysweep.report.predict import Predictor
from tests.support import (
    cli_trial,
    cut_short,
    exported,
    json_of,
    photo,
    run,
    toy,
    write_photos,
    write_sweep,
)
from tests.test_own_code import write as write_own_code

pytestmark = pytest.mark.slow

SITES = {"data.source": "sites", "data.target": "each"}
BASELINE = 'seeds=1, baseline={"train.tasks": "none"}'


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def model(cli, out):
    cli("export", cli_trial(cli)["id"], "--out", out)
    return out


@pytest.mark.parametrize(
    "changes",
    [
        {"ood.score": "knn", "ood.neighbours": 1},
        {"ood.score": "mahalanobis", "train.objective": "ldam", "model.sobel": True},
        {"ood.score": "rotations", "train.tasks": "rotation"},
    ],
    ids=str,
)
def test_export_needs_neither_the_data_nor_the_starting_weights(cli, store, tmp_path, out, changes):
    photos = write_photos(tmp_path / "photos", range(200))
    start = run(toy({"model.sobel": changes.get("model.sobel")}), Library(), store)
    file = shutil.copy(store.local / f"stages/{start.stages[0]}.safetensors", tmp_path / "start")
    own = {"data.source": photos, "model.weights": file, "data.ood": "none", "data.ood_val": "none"}
    trial = cli_trial(cli, own | changes)
    val = Library().splits(toy(own).data).val
    validated = Library().dataset(str(photos)).names(val.rows)
    kept = [shutil.copy(name, tmp_path / f"{n}.png") for n, name in enumerate(validated)]

    shutil.rmtree(photos)
    file.unlink()
    cli("export", trial["id"], "--out", out)
    predictions = json_of(cli, "predict", out, *kept)
    right = [p["label"] == Path(n).parent.name for p, n in zip(predictions, validated, strict=True)]
    assert 100 * np.mean(right) == pytest.approx(trial["metrics"]["val/accuracy"])
    # The threshold is the lowest of these 18 scores.
    assert exported(out)["ood"]["threshold"] == pytest.approx(min(scores(out, kept)), 1e-3, 1e-5)


def scores(folder, files):

    pixels = np.frombuffer(b"".join(decode(str(file), 16, "crop") for file in files), np.uint8)
    return Predictor.of_export(folder).outputs(pixels.reshape(-1, 16, 16, 3))[1]


def test_the_nearest_neighbour_score_exports(cli, out):
    cli("export", cli_trial(cli, {"ood.score": "knn", "ood.neighbours": 1})["id"], "--out", out)
    assert exported(out)["ood"]["threshold"] < 0


def test_only_a_users_own_backbone_needs_their_code(cli, tmp_path, out):
    (folder := tmp_path / "code").mkdir()
    file = write_own_code(folder)
    with_task = json_of(cli, "trial", file, "--set", "model.backbone=tiny")["id"]
    with_backbone = json_of(cli, "trial", file)["id"]
    moved = folder.rename(tmp_path / "moved")
    cli("export", with_task, "--out", out)
    assert "mine.py is gone" in cli("export", with_backbone, "--out", out, code=2).err
    cli("export", with_backbone, "--out", out, "--sweep", moved / "mine.py")
    assert exported(out)["trial"] == with_backbone

    edited = write_own_code(moved, "torch.relu", "torch.cos")
    assert (
        "code changed" in cli("export", with_backbone, "--out", out, "--sweep", edited, code=2).err
    )


def test_a_notebooks_task_exports(cli, library, store, out):
    class Flip(Task):
        name = "flip"

        def head(self, site):
            return torch.nn.Linear(site.width, 3)

        def view(self, batch, draws):
            return batch.images.flip(2), batch.labels

    record = run(toy({"train.tasks": "flip"}), library, store)
    cli("export", record.id, "--out", out)
    assert exported(out)["config"]["train.tasks"] == "flip"
    assert "not defined in a sweep file" in cli("trial", record.id, code=2).err


@pytest.mark.parametrize("kind", ["grid_search", "choice"])
def test_with_held_out_domains_export_takes_a_target_or_trains_on_all(
    cli, store, tmp_path, out, kind
):
    space = f'{{"train.lr": tune.{kind}([1e-6, 0.003])}}'
    cli(write_sweep(tmp_path, space, BASELINE, **SITES, **{"train.lr": 1e-7}))
    assert "--target (east; north; west)" in cli("export", "mine", "--out", out, code=2).err
    assert (
        "Did you mean 'west'" in cli("export", "mine", "--out", out, "--target", "wst", code=2).err
    )

    cli("export", "mine", "--out", out, "--target", "North")
    fold = [e for e in store.sweep().entries if e.target == "north" and e.role != "search"]
    assert exported(out)["trial"] == max(fold, key=lambda e: e.metrics["val/auroc"]).trial

    cli("export", "mine", "--out", out, "--all-domains")
    about = exported(out)
    assert (about["config"]["data.target"], about["config"]["train.lr"]) == ("none", 0.003)
    assert sum(name.startswith("domain/") for name in about["metrics"]) == 3


def test_a_failed_export_leaves_the_earlier_one(cli, model, monkeypatch):
    before, other = {f: f.read_bytes() for f in model.iterdir()}, cli_trial(cli, {"seed": 1})["id"]

    def fill_up_under(write):
        def write_or_fail(*arguments, **options):
            write(*arguments, **options)
            for path in (Path(a) for a in arguments if isinstance(a, str | Path)):
                if path.is_relative_to(model) and path.suffix == ".onnx":
                    cut_short(path)
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        return write_or_fail

    monkeypatch.setattr(torch.onnx, "export", fill_up_under(torch.onnx.export))
    monkeypatch.setattr(shutil, "copyfile", fill_up_under(shutil.copyfile))
    assert "No space left" in cli("export", other, "--out", model, code=1).err
    assert {file: file.read_bytes() for file in model.iterdir()} == before


def test_an_export_has_the_usual_permissions(model, tmp_path):
    (usual := tmp_path / "usual").mkdir()
    (usual / "file").touch()
    assert model.stat().st_mode == usual.stat().st_mode
    assert {file.stat().st_mode for file in model.iterdir()} == {(usual / "file").stat().st_mode}


def test_a_damaged_export_is_named(cli, model, tmp_path):
    photo(0).save(image := tmp_path / "photo.png")
    for name in ("model.onnx", "model.json"):
        cut_short(model / name)
        assert f"{name} is damaged. Export" in cli("predict", model, image, code=2).err


def test_the_manuals_snippet_agrees_with_predict(model, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[1] / "docs/results.md").read_text()
    (snippet,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    oblong = photo(0).resize((90, 70))
    transparent, deep = oblong.copy(), Image.fromarray(np.array(oblong, np.uint16)[..., 0] * 257)
    transparent.putalpha(photo(1).resize(oblong.size).convert("L"))
    for image, format in ((oblong, "JPEG"), (transparent, "PNG"), (deep, "PNG")):
        image.save("photo.jpg", format)
        exec(snippet, variables := {})
        assert variables["score"] == pytest.approx(scores(model, ["photo.jpg"]), rel=1e-5)


def test_predicting_leaves_no_device_id_or_telemetry(model, tmp_path):
    photo(0).save(image := tmp_path / "photo.png")
    (home := tmp_path / "home").mkdir()
    bare = {"HOME": str(home), "PATH": os.environ["PATH"]}
    subprocess.run(
        [sys.executable, "-m", "raysweep", "predict", model, image], env=bare, check=True
    )
    assert not list(home.rglob("*"))
