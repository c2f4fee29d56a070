"""What a search tries and prunes, and what a leaderboard claims."""

import numpy as np
import pytest
import torchvision
from ray import tune

from raysweep import recipes
from raysweep.errors import InputError
from raysweep.leaderboard import Leaderboard
from raysweep.leaderboard.table import tabulate
from raysweep.leaderboard.verdict import verdicts
from raysweep.models import ModelSettings
from raysweep.search.space import interpret
from tests.simulation import agenda_for, entries, simulate
from tests.test_verdict import papers

WEIGHTS = {"lorot.weight": tune.uniform(0, 1)}


def peaks_early(settings):
    """The higher it starts, the lower it ends."""
    weight = settings["lorot.weight"]
    return {"val/auroc": [100 - weight] + [80 + weight] * 9}


def crosses(settings):
    """The slow starters overtake the others a third of the way."""
    weight = settings["lorot.weight"]
    return {"val/auroc": [80 - 30 * weight + 10 * weight * epoch for epoch in range(10)]}


def kept_early(settings):
    """The first epoch is kept for its accuracy, and the others rank the trials in reverse."""
    weight = settings["lorot.weight"]
    return {"val/accuracy": [90] + [80] * 9, "val/auroc": [50 + weight] + [90 - weight] * 9}


@pytest.mark.parametrize(
    ("scores", "keep"), [(peaks_early, "last"), (crosses, "last"), (kept_early, "best")]
)
def test_pruning_spares_the_trials_that_will_rank_first(library, store, scores, keep):
    base = {"train.keep": keep, "train.lr_drops": "none"}
    simulate(agenda := agenda_for(library, store, WEIGHTS, base, trials=10), scores, slots=1)
    best_so_far, pruned = 0, 0
    for entry in entries(agenda, "search"):
        if (weight := entry.params["lorot.weight"]) > best_so_far:
            assert entry.status == "finished"
        best_so_far, pruned = max(best_so_far, weight), pruned + (entry.status == "pruned")
    assert (
        pruned
        and max(e.params["lorot.weight"] for e in entries(agenda, "search")[:4]) < best_so_far
    )


def test_a_pruned_trial_says_when_and_why(library, store):
    simulate(agenda := agenda_for(library, store, WEIGHTS, trials=10), peaks_early)
    entry = next(entry for entry in agenda.record.entries if entry.status == "pruned")
    reason = f"after epoch 6 of 10, val/auroc {80 + entry.params['lorot.weight']:.4g} was not in"
    assert any(reason in note for note in tabulate(Leaderboard.of(store.sweep())).notes)


def test_under_a_new_rule_only_trials_that_it_would_spare_run_again(library, store):
    simulate(first := agenda_for(library, store, WEIGHTS, trials=12), peaks_early, slots=1)
    assert "pruned" in {entry.status for entry in first.record.entries}
    assert not simulate(
        agenda_for(library, store, WEIGHTS, trials=12, prune_after=0.3), peaks_early
    )


def tuned(settings):
    """The rate is worth ten points, and the task one."""
    score = 70 + 10 * (settings["train.lr"] == 0.01) + (settings["train.tasks"] == "lorot")
    return dict.fromkeys(["val/auroc", "val/accuracy", "ood/mean/auroc"], score)


@pytest.mark.parametrize("base", [{}, {"data.source": "sites", "data.target": "each"}])
def test_the_baseline_is_the_best_of_the_rows_that_match_it(library, store, base):
    space = {
        "train.tasks": tune.grid_search(["none", "lorot"]),
        "train.lr": tune.grid_search([0.001, 0.01]),
    }
    simulate(agenda_for(library, store, space, base, baseline={"train.tasks": "none"}), tuned)
    _, gain, _, fairness = verdicts(Leaderboard.of(store.sweep()))
    assert "+1.0" in gain and "the best of the 2 rows that match it" in fairness


def test_a_row_that_only_tunes_the_baseline_is_never_its_rival(library, store):
    space = [{"train.tasks": "none", "train.lr": 0.01}, {"train.tasks": "lorot"}]
    simulate(agenda_for(library, store, space, baseline={"train.tasks": "none"}), tuned)
    title, gain, *_ = verdicts(Leaderboard.of(store.sweep()))
    assert "train.tasks=lorot against" in title and "-9.0" in gain


@pytest.mark.parametrize(
    ("sweep", "changes"),
    [
        ("lorot_pooling", {"train.mixup": 0.2}),
        ("lorot_pooling", {"train.attack_steps": 3}),
        ("lorot_pooling", {"data.imbalance": 0.1}),
        ("lorot_pooling", {"train.frozen": "all"}),
        ("lorot_patch", {"lorot.boxes": "image"}),
        ("pacs_tasks", {"model.weights": "mine.pt"}),
    ],
    ids=str,
)
def test_any_departure_from_the_recipe_marks_the_published_figure(sweep, changes):
    assert papers(sweep, changes)[1].differences[0].startswith(*changes)


def test_another_dataset_shows_no_published_figure():
    assert not any(papers("lorot_pooling", {"data.source": "photos"}))
    assert not any(papers("pretext", {"pretrain.source": "photos"}))


@pytest.mark.parametrize("name", ["cifar_accuracy", "imbalanced", "imagenet", "pretext", "supclr"])
def test_each_recipe_is_comparable_with_its_own_table(name):
    found = list(filter(None, papers(name, {"data.source": recipes.RECIPES[name]().data.source})))
    reasons = {reason for paper in found for reason in paper.differences}
    assert found and reasons <= {"pretrain.lr is 0.5, not 0.05 or unset"}


@pytest.mark.parametrize(
    "domain",
    [
        tune.qrandint(10, 100, 16),
        tune.qrandint(1, 5, 1),
        tune.randint(2, 6),
        tune.lograndint(1, 5),
        tune.qlograndint(3, 20, 4),
        tune.quniform(0.2, 1, 0.2),
        tune.qloguniform(0.1, 0.5, 0.1),
    ],
)
def test_a_range_gives_the_values_that_it_gives_in_tune(domain):
    search = interpret({"train.lr": domain}, {})
    ours = [search.at(point)[1]["train.lr"] for point in search.random_points(200, seed=0)]
    theirs = domain.sample(size=2000, random_state=0)
    assert set(np.round(ours, 9)) == set(np.round(theirs, 9))


@pytest.mark.parametrize(
    "value",
    [
        tune.choice([0.0, tune.quniform(0.05, 0.4, 0.05)]),
        tune.grid_search([0.0, tune.uniform(0, 1)]),
        (2, tune.randint(4, 8)),
        [tune.grid_search([1, 2]), 8],
        tune.sample_from(lambda _: 1),
        tune.qrandn(0, 1, 0.1),
        tune.qrandint(17, 30, 16),
        tune.choice([]),
    ],
)
def test_what_a_search_cannot_follow_is_refused_by_name(value):
    with pytest.raises(InputError, match=r"train\.mixup"):
        interpret({"train.mixup": value}, {})


def test_a_space_may_nest_its_keys_as_in_tune():
    space = {"train": {"lr": tune.grid_search(np.array([1, 2])), "epochs": 3}}
    assert interpret(space, {}).cells == [{"train.lr": n, "train.epochs": 3} for n in (1, 2)]


def test_a_huge_grid_is_refused_with_its_size():
    keys = ("train.lr", "train.mixup", "lorot.weight")
    with pytest.raises(InputError, match=r"1,000,000 points.*limit is 20,000"):
        interpret({key: tune.grid_search(range(1, 101)) for key in keys}, {})


@pytest.mark.parametrize("name", ["efficientnet_v2_l", "resnet18"])
def test_a_torchvision_model_gets_its_checkpoints_normalisation(name):
    backbone = ModelSettings(backbone=f"torchvision/{name}").build(32)
    expected = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    assert backbone.mean.flatten().tolist() == pytest.approx(expected.mean)
    assert backbone.std.flatten().tolist() == pytest.approx(expected.std)
