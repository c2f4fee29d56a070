"""Reports, exports and predictions, from sweeps that really trained."""

import json
import shutil
import subprocess

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image
from ray import tune

from raysweep import Sweep
from raysweep.cli.export import export_chosen
from raysweep.cli.results import make_report
from raysweep.leaderboard import Leaderboard
from raysweep.models import BACKBONES
from raysweep.models.network import Network
from raysweep.report.model_plots import grad_cam
from raysweep.search.agenda import Agenda
from raysweep.search.plan import Plan
from raysweep.store import Store
from raysweep.tracking import connect, tracking_uri
from raysweep.tracking.catch_up import CatchUp
from tests.support import CPU, encode, exported, mlflow_runs, raysweep, run, toy
from tests.test_layouts import put

pytestmark = pytest.mark.slow

NAME = "<b>odd_$name$ & 100%"
CLASSES = ("=1+1", "<img src=x>", "a_b^{$}")
DOMAINS = ("<script>$x", "R&D_#1 ~%")


def write_photos(root, rng):
    """Classes that overlap, so that accuracy is neither 0 nor 100."""
    for domain in DOMAINS:
        for n in range(90):
            pixels = (
                rng.integers(0, 200, (21 + n % 7, 25, 3))
                + rng.normal(0, 14, 3)
                + 30 * np.eye(3)[n % 3]
            )
            put(
                root / domain / CLASSES[n % 3] / f"{n}.png",
                encode(pixels.clip(0, 255).astype(np.uint8)),
            )


def train_all(sweep, library, store):
    agenda = Agenda(Plan(NAME, sweep, library, store, command="raysweep odd"))
    agenda.load()
    epochs = 0
    while job := agenda.start(1, 1):
        epochs += sum(agenda.report(job, r) for r in job.run(library, store, CPU) if r.metrics)
        agenda.finish(job, None)
    agenda.close()
    return epochs


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    write_photos(folder := tmp_path_factory.mktemp("photos"), np.random.default_rng(0))
    return folder


def sweep_on(photos, changes=None):
    config = toy(
        {
            "data.source": photos,
            "data.target": "each",
            "data.zoom": 1.25,
            "train.tasks": "lorot+gabor",
        }
    )
    space = {
        "lorot.weight": tune.grid_search([0.1, 0.2, 0.4]),
        "lorot.variant": tune.grid_search(["i", "e"]),
    }
    return Sweep(
        config.set(changes or {}),
        space,
        baseline={"train.tasks": "none"},
        maximize="val/accuracy",
        seeds=2,
    )


@pytest.fixture(scope="module")
def swept(tmp_path_factory, library, photos):
    store = Store(tmp_path_factory.mktemp("swept"))
    train_all(sweep_on(photos), library, store)
    return store


def test_the_report_has_its_figures_and_users_text_stays_text(swept, tmp_path):
    make_report(swept, NAME, None, tmp_path)
    figures = {
        "settings",
        "importance",
        "pareto",
        "curves",
        "domains",
        "confidence",
        "tsne",
        "grad_cam",
        "gabor",
    }
    assert (
        {f.stem for f in tmp_path.glob("*.pdf")}
        == {f.stem for f in tmp_path.glob("*.svg")}
        == figures
    )
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;$x" in page and "Verdict" in page and "raysweep odd" in page
    assert "<script" not in page and "<b>" not in page and 'src="http' not in page
    (summary,) = (
        r for r in mlflow_runs(swept, NAME, summaries=True) if r.data.tags["summary"] == "sweep"
    )
    assert "report.html" in {
        file.path for file in connect(swept).list_artifacts(summary.info.run_id)
    }

    if shutil.which("pdflatex"):
        tables = r"\input{leaderboard}\input{protocol}"
        body = r"\documentclass{article}\begin{document}" + tables + r"\end{document}"
        subprocess.run(
            ["pdflatex", "-halt-on-error", body], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL
        )


def test_a_report_without_the_data_still_has_its_tables(swept, tmp_path):
    make_report(swept, NAME, str(tmp_path / "nowhere"), tmp_path)
    assert (
        "are left out" in (tmp_path / "report.html").read_text()
        and (tmp_path / "curves.pdf").exists()
    )


def test_sorting_mlflows_top_level_runs_gives_our_ranking(swept):
    CatchUp(swept).copy_changes()
    rows = [row for row in Leaderboard.of(swept.sweep()).rows if row.rank]
    ranked = [run for run in mlflow_runs(swept, NAME, summaries=True) if "rank" in run.data.metrics]
    ranked.sort(key=lambda run: run.data.metrics["rank"])
    assert [run.data.metrics["val/accuracy"] for run in ranked] == [
        row.metrics["val/accuracy"].mean for row in rows
    ]
    parents = {
        run.data.tags["trial"]: run.data.tags["mlflow.parentRunId"]
        for run in mlflow_runs(swept, NAME)
    }
    assert parents == {
        e.trial: run.info.run_id for row, run in zip(rows, ranked, strict=True) for e in row.entries
    }


def test_new_sets_and_scores_only_evaluate(swept, library, photos, tmp_path):
    store = Store(shutil.copytree(swept.local, tmp_path / "copy"))
    changes = {"ood.extra": "knn,mahalanobis", "data.ood": "grey,others"}
    assert train_all(sweep_on(photos, changes), library, store) == 0
    assert {"ood/others/knn/auroc", "ood/mean/mahalanobis/fpr95"} <= store.sweep().entries[
        0
    ].metrics.keys()


@pytest.mark.parametrize(
    "changes",
    [
        {"train.precision": "bf16"},
        {"ood.score": "knn", "model.sobel": True},
        {"ood.score": "mahalanobis"},
    ],
    ids=str,
)
def test_predict_and_onnx_runtime_reproduce_the_test_accuracy(
    library, store, photos, tmp_path, changes
):
    config = sweep_on(
        photos, {"data.target": DOMAINS[0], "data.fit": "stretch", "train.epochs": 5, **changes}
    ).config
    record = run(config, library, store)
    export_chosen(store, record.id, False, None, out := tmp_path / "model")
    assert 34 < (accuracy := record.metrics["test/accuracy"]) < 100

    predictions = json.loads(
        raysweep("predict", out, photos / DOMAINS[0], "--format", "json").stdout
    )
    assert 100 * np.mean(
        [p["label"] == p["path"].split("/")[-2] for p in predictions]
    ) == pytest.approx(accuracy)

    about, session = (
        json.loads((out / "model.json").read_text()),
        onnxruntime.InferenceSession(out / "model.onnx"),
    )
    files = sorted((photos / DOMAINS[0]).glob("*/*"))
    pixels = np.stack(
        [Image.open(file).resize((20, 20), Image.BILINEAR).crop((2, 2, 18, 18)) for file in files]
    )
    logits, scores = session.run(
        None, {"images": pixels.transpose(0, 3, 1, 2).astype(np.float32) / 255}
    )
    correct = [
        about["classes"][n] == file.parent.name
        for n, file in zip(logits.argmax(1), files, strict=True)
    ]
    assert 100 * np.mean(correct) == pytest.approx(accuracy)
    assert (scores < about["ood"]["threshold"]).tolist() == [p["unknown"] for p in predictions]
    saved = safetensors.torch.load_file(out / "model.safetensors")
    assert {key.split(".")[1] for key in saved if key.startswith("heads.")} == {"classifier"}


def test_a_sweep_exports_its_winner_as_an_mlflow_model(swept, tmp_path, capsys, monkeypatch):
    import mlflow.pyfunc

    export_chosen(swept, NAME, False, None, tmp_path, target=DOMAINS[1])
    winner = Leaderboard.of(swept.sweep()).sections[0].ranking(DOMAINS[1])[0]
    assert exported(tmp_path)["trial"] in {entry.trial for entry in winner.entries}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(swept))
    model = mlflow.pyfunc.load_model(capsys.readouterr().err.split()[-1])
    assert model.predict(np.zeros((5, 3, 16, 16), np.float32))["logits"].shape == (5, 3)

    put(tmp_path / "images/bad.jpg", b"")
    put(tmp_path / "images/good.png", encode(np.zeros((9, 9, 3), np.uint8)))
    done = raysweep("predict", tmp_path, tmp_path / "images", code=2)
    assert "good.png" in done.stdout and "bad.jpg (empty" in done.stderr


def test_grad_cam_matches_a_computation_with_hooks():
    torch.manual_seed(0)
    network = Network(BACKBONES["alexnet_bn"](), {"classifier": torch.nn.Linear(9216, 7)}).eval()
    images = torch.rand(2, 3, 224, 224)
    ours, seen = grad_cam(network, images), []
    network.backbone.layers[16].register_forward_hook(
        lambda *call: seen.append(call[2]) or call[2].retain_grad()
    )
    for image, heat in zip(images, ours, strict=True):
        network(image[None]).max().backward()
        assert seen[-1].shape == (1, 256, 13, 13)
        summed = sum(
            gradient.mean() * channel
            for gradient, channel in zip(seen[-1].grad[0], seen[-1][0], strict=True)
        )
        expected = F.interpolate(summed.relu()[None, None], 224, mode="bilinear")[0].detach()
        torch.testing.assert_close(
            heat, (expected - expected.min()) / (expected.max() - expected.min()), atol=1e-4, rtol=0
        )
    torch.nn.init.zeros_(network.heads["classifier"].weight)
    assert not grad_cam(network, images).any()
