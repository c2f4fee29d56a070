import csv
import io
import json

import pytest

from raysweep.errors import InputError
from raysweep.leaderboard import Leaderboard
from raysweep.leaderboard.formats import FORMATS
from raysweep.leaderboard.table import tabulate
from raysweep.leaderboard.verdict import verdicts
from raysweep.store.records import Entry, SweepRecord


def entry(name, val, test=0.0, seed=0, status="finished", **fields):
    metrics = {"val/accuracy": val, "test/accuracy": test} if status == "finished" else {}
    fields = {"role": "grid", "metrics": metrics} | fields
    return Entry(
        trial=f"{name}{seed}",
        stages=[name],
        settings={"key": name},
        seed=seed,
        status=status,
        **fields,
    )


def board(*entries, objectives=None):
    objectives = {"val/accuracy": 1} if objectives is None else objectives
    return Leaderboard.of(
        SweepRecord(name="s", objectives=objectives, config={}, entries=[*entries])
    )


def test_validation_chooses_the_winner():
    rows = board(entry("B", 80, 75), entry("A", 90, 60)).rows
    assert (rows[0].rank, rows[0].config["key"], rows[0].metrics["test/accuracy"].mean) == (
        1,
        "A",
        60,
    )


def test_lower_wins_where_the_objective_is_minimised():
    rows = board(entry("A", 2), entry("B", 1), objectives={"val/accuracy": -1}).rows
    assert rows[0].config["key"] == "B"


def test_spread_is_the_sample_deviation_and_one_seed_has_none():
    seeds = (entry("A", value, seed=seed) for seed, value in enumerate((80, 82, 84)))
    table = tabulate(board(*seeds, entry("B", 70)))
    assert [line[3:5] for line in table.cells] == [["3", "82.0 ±2.0"], ["1", "70.0"]]


def test_a_partial_row_is_shown_but_not_ranked():
    rows = board(entry("A", 99), entry("A", 0, seed=1, status="failed"), entry("B", 50)).rows
    assert [(row.rank, row.status) for row in rows] == [(1, "finished"), (None, "partial")]


def test_without_an_objective_there_is_no_winner():
    shown = board(entry("A", 1), entry("B", 2), objectives={})
    assert [row.rank for row in shown.rows] == [None, None]
    assert "names no winner" in verdicts(shown)[0]


def test_the_fpr95_column_says_what_is_positive():
    shown = board(entry("A", 1, metrics={"val/accuracy": 1, "ood/mean/fpr95": 2}))
    assert tabulate(shown).header[-1] == "ood/mean/fpr95 (ID positive)"


def test_json():
    (row,) = json.loads(FORMATS["json"](board(entry("A", 80), entry("A", 84, seed=1))))
    assert (row["rank"], row["config"], row["seeds"], row["trials"]) == (
        1,
        {"key": "A"},
        [0, 1],
        ["A0", "A1"],
    )
    assert row["metrics"]["val/accuracy"] == {"mean": 82, "std": pytest.approx(8**0.5)}


def test_users_text_stays_text():
    shown = board(entry("=SUM(1,2)|<b>&_%", 1))
    assert list(csv.reader(io.StringIO(FORMATS["csv"](shown))))[1][3] == "'=SUM(1,2)|<b>&_%"
    assert r"=SUM(1,2)\|\<b\>\&\_%" in FORMATS["markdown"](shown)
    assert r"=SUM(1,2)\textbar{}\textless{}b\textgreater{}\&\_\%" in FORMATS["latex"](shown)


def test_any_sweep_name_is_stored_safely(store):
    store.save_sweep(SweepRecord(name="../λ a/b", objectives={}, config={}))
    assert store.sweep_names() == ["../λ a/b"] and store.sweep().name == "../λ a/b"


def test_a_later_format_is_refused(store):
    (store.local / "sweeps/new.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="from a later raysweep"):
        store.sweep("new")
