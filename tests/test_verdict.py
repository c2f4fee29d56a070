"""Verdicts, published figures, and comparing sweeps."""

import numpy as np
import pytest
from ray import tune
from scipy import stats

from raysweep import recipes
from raysweep.cli.loading import load_sweep
from raysweep.errors import InputError
from raysweep.leaderboard import Leaderboard, Row
from raysweep.leaderboard.compare import merged
from raysweep.leaderboard.published import _file, published
from raysweep.leaderboard.selection import fronts
from raysweep.leaderboard.table import tabulate
from raysweep.leaderboard.verdict import Gain, verdicts
from raysweep.search.space import interpret
from raysweep.store.records import Entry, SweepRecord
from tests.simulation import agenda_for, simulate


def board(val, test):
    """Arrays [rows, targets, seeds]. Row 0 is the baseline."""
    entries = [
        Entry(
            trial="",
            stages=[],
            role="grid" if row else "baseline",
            settings={"train.lr": row} if row else {},
            seed=seed,
            target=str(target),
            status="finished",
            metrics={
                "val/accuracy": val[row, target, seed],
                "test/accuracy": test[row, target, seed],
            },
            seconds=10 + row,
        )
        for row, target, seed in np.ndindex(val.shape)
    ]
    return Leaderboard.of(
        SweepRecord(name="", objectives={"val/accuracy": 1}, config={}, entries=entries)
    )


def test_the_interval_is_students_for_one_candidate():
    differences = [1.0, 2.5, 0.4, 3.1]
    gain = Gain.of([differences], comparisons=1)
    expected = stats.ttest_1samp(differences, 0).confidence_interval(0.95)
    assert (gain.mean - gain.margin, gain.mean + gain.margin) == pytest.approx(expected)


@pytest.mark.parametrize(("targets", "seeds", "runs"), [(1, 3, 1000), (1, 8, 500), (4, 5, 200)])
def test_with_no_true_effect_the_best_of_twenty_is_rarely_called_better(targets, seeds, runs):
    rng, better, naively_better = np.random.default_rng(0), 0, 0
    for _ in range(runs):
        luck = rng.normal(size=(21, targets, seeds))
        shown = board(*(luck + 0.3 * rng.normal(size=luck.shape) for _ in range(2)))
        better += ": better" in verdicts(shown)[1]
        winner, baseline = (row.by_seed["test/accuracy"] for row in shown.sections[0].pair())
        naively_better += Gain.of([[winner[s] - baseline[s] for s in winner]], 1).word == "better"
    assert better / runs <= 0.025 < naively_better / runs / 2


@pytest.mark.parametrize(("effect", "word"), [(9, "better"), (-9, "worse"), (0, "inconclusive")])
def test_plain_words_costs_and_fairness(effect, word):
    noise = np.random.default_rng(1).normal(size=(3, 1, 5))
    scores = noise + np.array([0, effect, effect - 5])[:, None, None]
    title, gain, cost, fairness = verdicts(board(scores, scores))
    assert title == "Verdict: train.lr=1 against the baseline" and f"test/accuracy: {word}," in gain
    assert "paired over 5 seeds, allowing for 2 candidates" in gain
    assert cost == "  A training costs 11 s, and the baseline's 10 s."
    assert "tuned less: one setting, against the best of 2" in fairness and "train.lr" in fairness


def test_one_seed_decides_nothing():
    scores = np.array([0.0, 50]).reshape(2, 1, 1)
    assert "inconclusive, +50.0; one seed gives no interval" in verdicts(board(scores, scores))[1]


@pytest.mark.parametrize("objectives", [2, 3])
def test_pareto_fronts_match_peeling(objectives):
    points = np.random.default_rng(0).integers(6, size=(80, objectives))
    beats = (points[:, None] >= points).all(axis=2) & (points[:, None] > points).any(axis=2)
    expected, front = np.full(80, -1), 0
    while (left := expected < 0).any():
        expected[left & ~beats[left].any(axis=0)], front = front, front + 1
    assert fronts(points.tolist()) == expected.tolist()


def papers(name, changes=None, **record):
    """The published figure for each cell of a bundled grid, as if it had run."""
    sweep, found = load_sweep(name), []
    base = sweep.config.set(changes or {})
    stored = SweepRecord(
        name="", objectives={}, config=base.effective(), recipe=base.recipe, **record
    )
    entries = [
        Entry(trial="", stages=[], role="grid", settings={}, seed=0, target=t) for t in "abcd"
    ]
    for cell in [sweep.baseline or {}, *interpret(sweep.space, {}).cells]:
        effective = base.set(cell).effective()
        found.append(
            published(
                Row("grid", {k: effective[k] for k in cell if k in effective}, entries), stored
            )
        )
    return found


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "lorot_lambda_grid",
            [86.07, 94.55, 95.2, 94.88, 94.98, 94.9, 94.83, 94.83, 94.63, 94.56, 94.55],
        ),
        ("lorot_patch", [86.07, 94.55, 94.51, 95.38, 93.64, 94.16, 95.06]),
        ("lorot_pooling", [86.07, 94.2, 94.7, 94.9]),
        ("pacs_tasks", [55.6, 66.0, 59.9, 60.27, 66.08, 68.08, 69.32, 67.33, 55.6]),
        ("vlcs_tasks", [59.86, 67.6, 62.73, 68.2, 67.72, 69.78, 67.67, 70.69, 59.86]),
        ("irm", [69.32, *[60.44, 65.86] * 3]),
    ],
)
def test_the_papers_own_grids_are_comparable(name, expected):
    assert [(next(iter(p.metrics.values())), p.differences) for p in papers(name)] == [
        (f, []) for f in expected
    ]


def test_a_method_without_a_checked_figure_shows_none():
    assert [bool(paper) for paper in papers("ood_baselines")] == [True] + [False] * 5 + [True] * 2


def test_each_departure_from_the_paper_is_a_reason():
    changes = {"data.ood": "svhn", "train.epochs": 5, "data.val_fraction": 0.1, "data.limit": 9}
    reasons = "; ".join(papers("lorot_pooling", changes, copies=["cifar10"])[1].differences)
    assert all(
        words in reasons for words in (*changes, "train.epochs is 5, not 100", "cifar10: a copy")
    )


def test_the_published_tables_name_real_settings_and_their_means_add_up():
    for protocol in _file()["protocol"].values():
        recipes.lorot_ood().set(
            {key: str(value).split("|")[0] for key, value in protocol.items() if value != ""}
        )
    for table in _file()["table"]:
        assert set(table["recipes"]) <= set(recipes.RECIPES)
        for row in table["rows"]:
            mean, *parts = row[len(table["keys"]) :]
            assert len(parts) + 1 == len(table["metrics"])
            if count := table.get("targets", 6 * (len(parts) == 6)):
                assert mean == pytest.approx(np.mean(parts[:count]), abs=0.011)


def test_sweeps_are_ranked_together_only_if_data_and_protocol_agree(library, store):
    def record(name, weights, base=None):
        agenda = agenda_for(
            library, store, {"lorot.weight": tune.grid_search(weights)}, base, seeds=1
        )
        simulate(agenda)
        agenda.record.name = name
        return agenda.record

    first, second = record("a", [0.1, 0.2]), record("b", [0.3], {"train.lr": 0.5})
    table = tabulate(Leaderboard.of(merged([first, second])))
    assert [line[:5] for line in table.cells[:2]] == [
        ["1", "grid", "b", "0.5", "0.3"],
        ["2", "grid", "a", "0.001", "0.2"],
    ]
    with pytest.raises(
        InputError, match=r"(?s)data.limit is none and 50.*images differ in train, val"
    ):
        merged([first, record("c", [0.3], {"data.limit": 50})])
    with pytest.raises(InputError, match=r"ood\.score is kl and msp"):
        merged([first, record("d", [0.3], {"ood.score": "msp"})])
