import random
from collections import Counter

import pytest
from ray import tune

from raysweep import Sweep
from raysweep.errors import Diverged, InputError
from raysweep.leaderboard import Leaderboard
from raysweep.search.devices import Devices
from raysweep.search.forecast import Forecast
from raysweep.store import Store
from tests.simulation import agenda_for, by_weight, entries, simulate
from tests.support import toy

WEIGHTS = {"lorot.weight": tune.uniform(0.0, 1.0)}
BASELINE = {"train.tasks": "none"}


def test_a_grid_runs_every_cell_on_every_seed_and_settings_that_are_off_add_none(library, store):
    space = {
        "train.tasks": tune.grid_search(["lorot", "none"]),
        "lorot.weight": tune.grid_search([0.1, 0.3]),
    }
    agenda = agenda_for(library, store, space, baseline=BASELINE, seeds=2)
    assert Forecast.of(agenda).trainings == len(simulate(agenda)) == 6
    rows = Leaderboard.of(store.sweep()).rows
    assert [(row.rank, row.config.get("lorot.weight"), row.seeds) for row in rows] == [
        (1, 0.3, [0, 1]),
        (2, 0.1, [0, 1]),
        (3, None, [0, 1]),
    ]


def test_a_search_finds_the_optimum_then_confirms_it_on_fresh_seeds(library, store):
    agenda = agenda_for(library, store, WEIGHTS, baseline=BASELINE, trials=30)
    assert Forecast.of(agenda).trainings == len(simulate(agenda)) == 42
    assert {entry.seed for entry in entries(agenda, "search")} == {0}
    ranked = [row for row in Leaderboard.of(store.sweep()).rows if row.rank]
    assert [(row.role, row.seeds) for row in ranked] == 3 * [("finalist", [1, 2, 3])] + [
        ("baseline", [1, 2, 3])
    ]
    assert ranked[0].config["lorot.weight"] == pytest.approx(0.3, abs=0.02)


def test_start_points_are_never_pruned_but_other_poor_trials_are(library, store):
    start = [{"lorot.weight": weight} for weight in (0.3, 0.31, 0.32, 0.33, 0.34, 1.0)]
    agenda = agenda_for(library, store, WEIGHTS, start=start, trials=10)
    simulate(agenda)
    searched = entries(agenda, "search")
    assert [(entry.params, entry.status) for entry in searched[:6]] == [
        (p, "finished") for p in start
    ]
    pruned = [entry for entry in searched if entry.status == "pruned"]
    assert pruned and all(len(entry.history) == 6 for entry in pruned)
    assert all(
        row.rank is None for row in Leaderboard.of(agenda.record).rows if row.status == "pruned"
    )


@pytest.mark.parametrize(
    ("drops", "given", "first"),
    [("none", "auto", 0.5), ("0.1", "auto", 0.5), ("0.5,0.75", "auto", 0.6), ("0.5", 0.2, 0.2)],
)
def test_pruning_waits_for_the_rate_to_drop(library, store, drops, given, first):
    base = {"train.lr_drops": drops}
    simulate(agenda := agenda_for(library, store, WEIGHTS, base, trials=12, prune_after=given))
    pruned = [len(entry.history) for entry in agenda.record.entries if entry.status == "pruned"]
    assert min(pruned) == round(10 * first)


def test_pruning_can_be_turned_off(library, store):
    agenda = agenda_for(library, store, WEIGHTS, trials=12, prune_after=None)
    simulate(agenda)
    assert {entry.status for entry in agenda.record.entries} == {"finished"}


def test_a_small_space_is_tried_once_and_then_noted(library, store):
    space = {
        "lorot.weight": tune.choice([0.1, 0.2, 0.3]),
        "lorot.pooling": tune.choice(["gap", "dense"]),
    }
    agenda = agenda_for(library, store, space, base={"lorot.variant": "e"}, trials=20)
    simulate(agenda)
    assert (
        len({entry.trial for entry in entries(agenda, "search")})
        == len(entries(agenda, "search"))
        == 6
    )
    assert "only 6 distinct trials" in store.sweep().notes[0]


def test_test_figures_change_no_suggestion_pruning_or_rank(library, tmp_path):
    def outcome(seed):
        noise = random.Random(seed)
        agenda = agenda_for(library, Store(tmp_path / str(seed)), WEIGHTS, trials=16)
        simulate(agenda, lambda settings: by_weight(settings) | {"test/accuracy": noise.random()})
        return [(row.rank, row.status, row.config) for row in Leaderboard.of(agenda.record).rows]

    assert outcome(1) == outcome(2)


def test_define_by_run_can_branch(library, store):
    def space(trial):
        if trial.suggest_categorical("lorot.variant", ["i", "e"]) == "e":
            trial.suggest_categorical("lorot.pooling", ["gap", "dense"])
            return {}
        side = trial.suggest_int("side", 2, 4)
        return {"lorot.patch": (side, side)}

    agenda = agenda_for(library, store, space, trials=9)
    simulate(agenda)
    tried = {tuple(entry.settings.values()) for entry in entries(agenda, "search")}
    assert tried == {("e", "gap"), ("e", "dense"), ("i", "2,2"), ("i", "3,3"), ("i", "4,4")}


def test_several_objectives_mark_the_pareto_front_and_prune_only_what_trails_on_all(library, store):
    agenda = agenda_for(
        library,
        store,
        WEIGHTS,
        maximize=["val/auroc", "val/accuracy"],
        trials=12,
        baseline=BASELINE,
    )
    simulate(
        agenda,
        lambda settings: (
            by_weight(settings) | ({} if "lorot.weight" in settings else {"val/accuracy": 0})
        ),
    )
    ranked = [row for row in Leaderboard.of(agenda.record).rows if row.rank]
    assert [row.pareto for row in ranked] == [True, True, True, False]
    # These two objectives pull apart, so no trial trails on both.
    assert {entry.status for entry in agenda.record.entries} == {"finished"}


def test_several_objectives_prune_what_trails_on_all(library, store):
    agenda = agenda_for(library, store, WEIGHTS, maximize=["val/auroc", "val/accuracy"], trials=12)
    simulate(agenda, lambda own: dict.fromkeys(agenda.record.objectives, own["lorot.weight"]))
    assert "pruned" in {entry.status for entry in agenda.record.entries}


def test_a_second_run_trains_nothing_and_a_larger_budget_extends(library, store):
    first = agenda_for(library, store, WEIGHTS, trials=12)
    simulate(first)
    again = agenda_for(library, store, WEIGHTS, trials=12)
    assert Forecast.of(again).trainings == 0 and simulate(again) == []
    assert [vars(entry) for entry in again.record.entries] == [
        vars(entry) for entry in first.record.entries
    ]

    longer = agenda_for(library, store, WEIGHTS, trials=15, seeds=4)
    started = simulate(longer)
    assert len(entries(longer, "search")) == 15
    assert not {job.trial for job in started} & {entry.trial for entry in first.record.entries}


def test_an_interrupted_search_ends_with_exactly_its_budget(library, store):
    first = agenda_for(library, store, WEIGHTS, trials=8)
    simulate(first, stop_after=4)
    assert Counter(entry.status for entry in first.record.entries) == {"finished": 2, "killed": 2}
    resumed = agenda_for(library, store, WEIGHTS, trials=8)
    assert len(simulate(resumed)) == 6 + 9
    assert [e.trial for e in entries(resumed, "search")][:4] == [
        e.trial for e in first.record.entries
    ]


def test_changed_settings_never_mix_with_earlier_results_and_changing_back_loses_nothing(
    library, store
):
    simulate(first := agenda_for(library, store, WEIGHTS, trials=6))
    simulate(changed := agenda_for(library, store, WEIGHTS, pins={"train.lr": 0.5}, trials=6))
    assert not {e.trial for e in changed.record.entries} & {e.trial for e in first.record.entries}
    assert simulate(agenda_for(library, store, WEIGHTS, trials=6)) == []


def test_a_pin_fixes_a_searched_key_but_not_what_defines_the_baseline(library, store):
    space = WEIGHTS | {"lorot.variant": tune.choice(["i", "e"])}
    pins = {"lorot.variant": "e", "train.tasks": "lorot"}
    jobs = simulate(agenda_for(library, store, space, pins=pins, baseline=BASELINE, trials=5))
    assert Counter(job.config.effective().get("lorot.variant") for job in jobs) == {
        "e": 14,
        None: 3,
    }


def test_one_diverging_trial_is_shown_and_not_repeated(library, store):
    def scores(settings):
        if settings["lorot.weight"] == 0.5:
            raise Diverged("the loss is not finite")
        return by_weight(settings)

    space = {"lorot.weight": tune.grid_search([0.5, 0.1])}
    simulate(agenda_for(library, store, space, seeds=1), scores)
    assert [(row.rank, row.status) for row in Leaderboard.of(store.sweep()).rows] == [
        (1, "finished"),
        (None, "diverged"),
    ]
    assert simulate(agenda_for(library, store, space, seeds=1)) == []


def test_a_sweep_whose_trials_all_fail_alike_stops_early(library, store):
    agenda = agenda_for(library, store, WEIGHTS, trials=50)
    assert len(simulate(agenda, lambda settings: 1 / 0)) <= 4
    assert "ZeroDivisionError" in agenda.fatal_error


@pytest.mark.parametrize(
    ("space", "keywords", "message"),
    [
        ({"lorot.wieght": tune.uniform(0, 1)}, {}, "Did you mean 'lorot.weight'"),
        ({"lorot.weight": tune.uniform(-0.001, 1)}, {}, "at least 0"),
        ({"lorot.patch": tune.choice([(2, 4), (2, 40)])}, {}, "does not fit"),
        ({**WEIGHTS, "train.lr": tune.grid_search([0.1])}, {}, "Use tune.choice"),
        ({"train.lr": tune.grid_search([])}, {}, "has no values"),
        ({"train.lr": tune.randn()}, {}, "Optuna cannot search train.lr"),
        ({"seed": tune.grid_search([1, 2])}, {}, "seed cannot be in a space"),
        (WEIGHTS, {"maximize": "test/accuracy"}, "search never sees test data"),
        (WEIGHTS, {"maximize": None}, "needs an objective"),
        (WEIGHTS, {"base": {"data.ood_val": "none"}}, "val/auroc needs data.ood_val"),
        (WEIGHTS, {"start": [{"lorot.weight": 2}]}, "start point is not in the sweep's space"),
        (WEIGHTS, {"baseline": {"train.task": "none"}}, "Did you mean 'train.tasks'"),
        (lambda trial: 1 / 0, {}, "space failed: ZeroDivisionError"),
    ],
)
def test_a_faulty_sweep_is_refused(library, store, space, keywords, message):
    with pytest.raises(InputError, match=message):
        agenda_for(library, store, space, **keywords)


@pytest.mark.parametrize(("scale", "timed", "expected"), [(1e4, 2, 4e4), (1e-9, 1, 2e-9)])
def test_only_a_long_sweep_has_every_kind_of_stage_timed(
    library, store, monkeypatch, scale, timed, expected
):
    labels = []

    def seconds_per_epoch(stage, world):
        labels.append(stage.label)
        return scale * {"erm": 0.1, "erm+lorot": 0.3}[stage.label]

    monkeypatch.setattr("raysweep.search.forecast.seconds_per_epoch", seconds_per_epoch)
    space = {"train.tasks": tune.grid_search(["none", "lorot"])}
    forecast = Forecast.of(agenda_for(library, store, space, seeds=1))
    assert forecast.seconds(Devices(1, 0, 1 << 40)) == pytest.approx(expected)
    assert len(labels) == timed


def test_counts_must_be_positive():
    with pytest.raises(InputError, match="seeds must be"):
        Sweep(toy(), seeds=0)


def test_concurrency_follows_the_devices():
    cores, gpus = Devices(8, 0, 64 << 30), Devices(32, 4, 64 << 30)
    assert (cores.slots(1, 100), cores.slots(3, 100), gpus.slots(1, 100), gpus.slots(2, 100)) == (
        8,
        2,
        4,
        2,
    )
    assert cores.per_worker(1, cores.slots(1, 2)) == {"CPU": 4}
    with pytest.raises(InputError, match=r"needs 8 workers.*only 4 GPUs"):
        gpus.check(8)


def test_pruned_trials_get_another_chance_under_another_rule(library, store):
    simulate(first := agenda_for(library, store, WEIGHTS, trials=12))
    simulate(second := agenda_for(library, store, WEIGHTS, trials=12, prune_after=None))
    assert "pruned" in {entry.status for entry in first.record.entries}
    assert {entry.status for entry in second.record.entries} == {"finished"}


def test_a_pin_picks_the_grids_that_have_its_value(library, store):
    grids = [{"train.lr": 0.1, "lorot.variant": "e"}, {"train.lr": 0.2, "lorot.variant": "i"}]
    (job,) = simulate(agenda_for(library, store, grids, pins={"train.lr": "0.10"}, seeds=1))
    assert job.config.effective()["lorot.variant"] == "e"


def test_a_pin_drops_no_grid_for_a_setting_that_only_some_fix(library, store):
    grids = [{"lorot.variant": "e"}, {"lorot.variant": "i", "train.epochs": 36}]
    assert (
        len(simulate(agenda_for(library, store, grids, pins={"train.epochs": "2"}, seeds=1))) == 2
    )
