"""Users' own objectives and OOD scores, from the manual's code where it has some."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from raysweep import Objective, OodScore, Task
from raysweep.classifier import Classifier
from raysweep.cli.loading import load_sweep
from raysweep.data.draws import Shard
from raysweep.data.feed import Feed
from raysweep.errors import InputError
from raysweep.evaluation.inference import Inference
from raysweep.evaluation.metrics import auroc
from raysweep.report.export import export
from raysweep.restore import Restored
from raysweep.training import order
from raysweep.training.step import Step
from raysweep.trial import Trial
from tests.support import (
    CPU,
    TOY,
    exported,
    json_of,
    options,
    raysweep,
    run,
    toy,
    weights,
    write_photos,
)
from tests.test_export import scores as onnx_scores

pytestmark = pytest.mark.usefixtures("forget_users_code")

MANUAL = (Path(__file__).parents[1] / "docs/your-own.md").read_text()
GUIDE = "\n".join(re.findall(r"```python\n(.*?)```", MANUAL.partition("## A domain")[2], re.DOTALL))
SMALL = TOY | {"model.pretrained": False, "data.source": "sites", "data.target": "none"}


def write_guide(folder, old="", new=""):
    assert old in GUIDE
    (file := folder / "coral.py").write_text(GUIDE.replace(old, new))
    return file


def guide(folder, changes=None, old="", new=""):
    return load_sweep(str(write_guide(folder, old, new))).config.set(SMALL | (changes or {}))


def first_batch(config, library):
    stage = Trial.plan(config, library).stages[-1]
    visits = order.shuffled(stage.data.train.domains, np.random.default_rng(0))
    positions, shard = order.batches(visits, 4, CPU)[0]
    step = Step(stage, stage.build_network(CPU.device), CPU)
    step.enter_training_mode()
    step.prepare(0, 0, 1)
    return step, next(Feed(stage.data.train, CPU.device).batches([positions])), shard


@pytest.mark.slow
def test_the_guide_trains_exports_and_predicts(cli, store, tmp_path):
    photos = tmp_path / "photos"
    for number, site in enumerate(("east", "north", "west")):
        write_photos(photos / site, range(40 * number, 40 * number + 40))
    small = SMALL | {"data.source": photos, "data.target": "each", "data.ood_val": "none"}
    small["data.zoom"] = 1  # as `onnx_scores` decodes
    cli(write_guide(tmp_path), "--seeds=1", *options(small))
    assert {entry.status for entry in store.sweep().entries} == {"finished"}
    # By id, since the baseline may be the best here.
    coral = next(entry for entry in store.sweep().entries if entry.role == "grid")
    cli("export", coral.trial, "--all-domains", "--out", out := tmp_path / "model")

    about = exported(out)
    assert (about["config"]["train.objective"], about["ood"]["score"]) == ("coral", "react")
    assert store.result(about["trial"]).curves["train/class/gap"][-1] > 0
    ours = Restored.of(about["trial"], store).outputs("train")
    assert onnx_scores(out, ours.names) == pytest.approx(ours.scores["react"], abs=1e-4)
    (tmp_path / "coral.py").unlink()
    unknown = [row["unknown"] for row in json_of(cli, "predict", out, *ours.names)]
    assert unknown == (ours.scores["react"] < about["ood"]["threshold"]).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["coral", "group_dro"])
def test_the_guide_computes_the_same_on_two_ray_workers(library, root, store, tmp_path, objective):
    # Batches of 15 give the two workers unequal parts.
    changes = {"train.objective": objective, "train.batch_size": 15, "train.views": 2}
    changes |= {"train.freeze_bn": True, "train.optimizer": "sgd", "train.lr": 0.05}
    alone = run(guide(tmp_path, changes), library, store)
    arguments = *options(SMALL | changes | {"workers": 2}), "--data-root", root
    done = raysweep("trial", tmp_path / "coral.py", "--json", "--store", store.local, *arguments)
    together = store.result(json.loads(done.stdout)["id"])
    torch.testing.assert_close(
        weights(together, store), weights(alone, store), atol=1e-5, rtol=1e-4
    )
    assert together.threshold == pytest.approx(alone.threshold, rel=1e-3)


@pytest.mark.parametrize("views", [1, 3])
def test_by_domain_agrees_with_the_batchs_domains(library, views):
    seen = {}

    class Watch(Objective):
        name = "watch"

        def loss(self, head, features, targets):
            seen["features"] = features
            return {"loss": F.cross_entropy(head(features.vectors), targets)}

    changes = {"train.objective": "watch", "data.source": "sites", "train.views": views}
    step, loaded, shard = first_batch(toy(changes), library)
    step(loaded, shard)
    features = seen["features"]
    domains = step.stage.data.train.domains[loaded.positions].repeat(views)
    assert features.domains.tolist() == domains.tolist()
    masked = torch.stack([features.vectors[domains == domain] for domain in range(3)])
    assert torch.equal(features.by_domain(features.vectors), masked)


def test_a_task_sees_the_domains_too(library):
    seen = []

    class WhichSite(Task):
        name = "which_site"

        def head(self, site):
            return torch.nn.Linear(site.width, site.domains)

        def view(self, batch, draws):
            seen.extend(batch.domains.tolist())
            return batch.images, batch.domains

    step, *batch = first_batch(toy({"train.tasks": "which_site", "data.source": "sites"}), library)
    step(*batch)
    assert seen == [0, 1, 2] * 4


def test_the_hook_runs_once_for_each_update_even_under_attack(library, tmp_path):
    changes = {"train.objective": "group_dro", "group_dro.step": 0.5, "train.attack_steps": 2}
    step, *batch = first_batch(guide(tmp_path, changes), library)
    step(*batch)
    head = step.network.heads["classifier"]
    assert head.risks.min() > 0
    torch.testing.assert_close(head.log_weights, 0.5 * head.risks)


def test_a_head_shaped_by_the_domains_is_rebuilt_without_data(library, store, tmp_path):
    record = run(guide(tmp_path, {"train.objective": "group_dro"}), library, store)
    head = Classifier.of(record, store, None, None).scorer.network.heads["classifier"]
    assert torch.equal(head.log_weights, weights(record, store)["heads.classifier.log_weights"])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"data.ood": "none"},
        {"data.ood": "none", "data.ood_val": "none"},
        {"ood.score": "kl", "ood.extra": "react"},
    ],
    ids=str,
)
def test_a_scores_code_is_in_the_trials_id_but_not_the_stages(library, tmp_path, changes):
    def plan(old="", new=""):
        return Trial.plan(guide(tmp_path, changes, old, new), library)

    first = plan()
    first_ids = first.id, first.stages[-1].id  # now, since they read the file
    edited = plan("0.9 *", "0.8 *")
    assert edited.id != first_ids[0] and edited.stages[-1].id == first_ids[1]
    assert plan("unusually large", "extreme").id == first_ids[0]
    assert plan("risk + self", "2 * risk + self").stages[-1].id != first_ids[1]


def test_an_extra_score_is_no_part_of_what_a_search_sees(library, tmp_path):
    plain = Trial.plan(config := guide(tmp_path, {"ood.score": "kl"}), library)
    extra = Trial.plan(config.set({"ood.extra": "react"}), library)
    assert extra.selection_id == plain.selection_id


def test_an_edited_score_only_evaluates_and_cannot_export_the_old_trial(library, store, tmp_path):
    before = run(guide(tmp_path), library, store)
    trial = Trial.plan(guide(tmp_path, {}, "logsumexp(dim=1)", "amin(dim=1)"), library)
    assert not list(trial.run_stage(0, store, CPU))  # training would report each step
    assert store.result(trial.id).threshold < before.threshold
    with pytest.raises(InputError, match="the score react now gives other values"):
        Classifier.of(before, store, None, None)


def test_a_scores_state_is_restored_and_leaves_the_network_alone(library, store):
    class Meddling(OodScore):
        name = "meddling"

        def fit(self, features, labels, head):
            head.weight[:, ::2] = 0
            self.head, self.count, self.scale = head, 2, features.std().item()
            self._anchor = features[torch.randint(len(features), ())].clone()
            features.zero_()

        def score(self, features, logits):
            top = self.head(features.sub_(self._anchor)).topk(self.count).values
            return top.sum(dim=1) / self.scale

    plain = run(toy({"ood.extra": "mahalanobis"}), library, store)
    record = run(toy({"ood.extra": "mahalanobis", "ood.score": "meddling"}), library, store)
    assert record.probe_logits == plain.probe_logits
    metric = "ood/grey/mahalanobis/aupr"
    assert record.metrics[metric] == plain.metrics[metric]

    model, restored = Classifier.of(record, store, None, None), Restored.of(record.id, store)
    stored = model.scorer.over(restored.inference, restored.trial.data.val).scores["meddling"]
    assert stored.numpy() == pytest.approx(restored.outputs("val").scores["meddling"], abs=1e-5)
    assert float(stored.min()) == pytest.approx(record.threshold, abs=1e-5)


def test_an_export_needs_no_extra_scores_code(library, store, tmp_path, forget_users_code):
    changes = {"train.objective": "erm", "ood.score": "msp", "ood.extra": "react"}
    record = run(guide(tmp_path, changes), library, store)
    assert "ood/grey/react/auroc" in record.metrics
    forget_users_code()
    (tmp_path / "coral.py").unlink()
    assert Classifier.of(record, store, None, None).config.ood.score == "msp"


def test_evaluation_passes_over_each_set_once(library, store, monkeypatch):
    config = toy({"ood.score": "mahalanobis", "ood.extra": "knn"})
    run(config, library, store)
    passes, each = [], Inference.each

    def counted(inference, images, *rest):
        passes.append(images.fingerprint)
        return each(inference, images, *rest)

    monkeypatch.setattr(Inference, "each", counted)
    trial = Trial.plan(config, library)
    list(trial.run_stage(0, store, CPU))
    assert sorted(passes) == sorted(trial.data.fingerprints().values())


def test_outputs_are_those_behind_the_trials_metrics(library, store, tmp_path):
    for number, site in enumerate(("east", "west")):
        write_photos(tmp_path / "photos" / site, range(60 * number, 60 * number + 60))
    record = run(toy({"data.source": tmp_path / "photos", "ood.extra": "knn"}), library, store)
    model = Restored.of(record.id, store)
    test, grey = model.outputs(), model.outputs("ood/grey")

    folders = [Path(name).parts[-3:-1] for name in test.names]
    assert folders == list(zip(test.domains, np.array(record.classes)[test.labels], strict=True))
    right = test.logits.argmax(axis=1) == test.labels
    assert 100 * right[test.domains == "east"].mean() == record.metrics["domain/east/accuracy"]
    head = model.inference.network.heads["classifier"]
    assert head(torch.from_numpy(test.features)).detach() == pytest.approx(test.logits, abs=1e-5)
    assert list(test.scores) == ["kl", "msp", "energy", "knn"] and set(grey.labels) == {-1}
    assert auroc(test.scores["knn"], grey.scores["knn"]) == record.metrics["ood/grey/knn/auroc"]
    with pytest.raises(InputError, match="Did you mean 'ood/grey'"):
        model.outputs("ood/gray")


def energy(self, features, logits):
    return logits.logsumexp(dim=1)


@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (Objective, {"name": "irm"}, "cannot be called 'irm'"),
        (Objective, {"name": "lorot"}, "cannot be called 'lorot'"),
        (Objective, {}, r"needs a `loss` method: def loss\(self, head, features, targets\)"),
        (Objective, {"loss": lambda self, logits, labels: 0}, "`loss` of Mine must be a method"),
        (Objective, {"loss": print, "after_update": lambda self: 0}, r"\(self, head, network\)"),
        (Objective, {"__annotations__": {"penalty": float}}, "needs a default"),
        (OodScore, {"name": "knn"}, "cannot be called 'knn'"),
        (OodScore, {"name": "a/b"}, "cannot be called"),
        (OodScore, {}, "needs a `score` method"),
        (OodScore, {"score": lambda self, logits: 0}, r"def score\(self, features, logits\)"),
        (OodScore, {"score": energy, "fit": lambda self, features: 0}, "`fit` of Mine"),
        (OodScore, {"__init__": lambda self, limit: None}, "needs a default"),
    ],
)
def test_a_faulty_class_is_refused_as_it_is_defined(base, members, message):
    with pytest.raises(InputError, match=message):
        type("Mine", (base,), {"name": "mine"} | members)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (".logsumexp(dim=1)", "", r"one number for each image, not \[3, 3\]"),
        (".logsumexp(dim=1)", ".numpy()", "not a ndarray"),
        ("self.limit)", "self.limt)", r"coral.py, line \d+: AttributeError"),
        ("self.head = head", "self.head = [head]", "keeps a list in self.head"),
        ('"ood.score": "react"', '"ood.score": "raect"', "Did you mean 'react'"),
        ('"ood.score": "react"', '"train.tasks": "coral"', "Unknown task in train.tasks"),
        ('"ood.score": "react"', '"train.mixup": 0.2', "which coral cannot take"),
    ],
)
def test_a_mistake_is_refused_before_training(library, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        Trial.plan(guide(tmp_path, {}, old, new), library)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"loss": risk + self.penalty * gap, "gap": gap}', "risk", "must return a dict"),
        ('"gap": gap', '"gap": gap.item()', "'gap' as a scalar tensor"),
        ("targets)\n        return", 'targets, reduction="none")\n        return', "'loss' as a"),
    ],
)
def test_a_faulty_loss_is_refused_in_the_first_step(library, tmp_path, old, new, message):
    step, loaded, _ = first_batch(guide(tmp_path, {}, old, new), library)
    with pytest.raises(InputError, match=message):
        step(loaded, Shard.whole(12))


def test_a_score_that_is_not_finite_is_named(library, store, tmp_path):
    with pytest.raises(InputError, match="react gives values that are not finite"):
        run(guide(tmp_path, {}, ".logsumexp(dim=1)", ".sum(dim=1) / 0"), library, store)


@pytest.mark.slow
def test_a_score_that_onnx_cannot_hold_is_refused_at_export(library, store, tmp_path):
    branching = "return logits[:, 0] if logits.sum() > 0 else self.head("
    record = run(guide(tmp_path, {}, "return self.head(", branching), library, store)
    with pytest.raises(InputError, match=r"(?s)cannot be written as ONNX.*coral.py, line"):
        export(Classifier.of(record, store, None, None), tmp_path)
