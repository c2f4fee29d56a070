import multiprocessing
import sqlite3
import time
from dataclasses import replace
from pathlib import Path

import pytest

from raysweep.store import Store
from raysweep.store.records import TrialRecord
from raysweep.tracking import connect
from raysweep.tracking.mirror import Mirror, Snapshot

pytestmark = pytest.mark.slow


def record(name="a", status="finished", **fields):
    empty = {"config": {"seed": 0}, "stages": [], "classes": [], "fingerprints": {}, "notes": []}
    return TrialRecord(id=name, status=status, **empty | fields)


def mirrored(store, *records, **options):
    with Mirror(store, "sweep", **options) as mirror:
        for one in records:
            mirror.show(Snapshot(one.id, one))
    return runs(store)


def runs(store):
    client = connect(store)
    found = client.search_runs([client.get_experiment_by_name("sweep").experiment_id])
    return {run.info.run_name: run for run in found}


def history(store, run, name):
    return [point.value for point in connect(store).get_metric_history(run.info.run_id, name)]


def log_a_hundred_points(root, name):
    with Mirror(Store(root), "sweep") as mirror:
        for count in range(1, 101):
            status = "finished" if count == 100 else "running"
            mirror.show(Snapshot(name, record(name, status, curves={"loss": [*range(count)]})))


def test_eight_processes_start_on_a_fresh_store(store):
    with multiprocessing.get_context("spawn").Pool(8) as pool:
        pool.starmap(log_a_hundred_points, [(store.local, str(n)) for n in range(8)], chunksize=1)
    assert [len(history(store, run, "loss")) for run in runs(store).values()] == [100] * 8


def test_a_ten_second_lock_loses_nothing(store):
    mirrored(store)
    with Mirror(store, "sweep") as mirror, sqlite3.connect(store.local / "mlflow.db") as other:
        other.execute("BEGIN EXCLUSIVE")
        mirror.show(Snapshot("a", record(curves={"loss": [3, 2, 1]})))
        time.sleep(10)
    assert history(store, runs(store)["a"], "loss") == [3, 2, 1]


def test_a_long_value_is_shortened_marked_and_saved_whole(tmp_path):
    store = Store(tmp_path / "odd name λ 100%?#")
    store.prepare()
    classes = [f"class{n:04}" for n in range(700)]
    run = mirrored(store, record(classes=classes, metrics={"val/accuracy": 1}))["a"]
    assert run.data.metrics == {"val/accuracy": 1}
    assert run.data.params["classes"].endswith("[shortened: see params/classes.txt]")
    saved = connect(store).download_artifacts(run.info.run_id, "params/classes.txt", str(tmp_path))
    assert Path(saved).read_text() == ", ".join(classes)
    assert (store.local / "mlflow.db").exists()


def test_names_statuses_and_repeats(store):
    odd = {f"domain/{name}/accuracy": n for n, name in enumerate(["a+b", "a=b", "..", "", "é (x)"])}
    chosen = record("chosen", curves={"val/accuracy": [1, 9, 5]}, metrics={"val/accuracy": 9})
    unfinished = [
        record(status, status) for status in ("pruned", "failed", "diverged", "killed", "running")
    ]
    found = mirrored(store, record("odd", metrics=odd), chosen, *unfinished)
    assert sorted(found["odd"].data.metrics.values()) == [0, 1, 2, 3, 4]
    assert found["chosen"].data.metrics == {"val/accuracy": 9}
    assert [(found[r.id].info.status, found[r.id].data.tags["status"]) for r in unfinished] == [
        ("KILLED", "pruned"),
        ("FAILED", "failed"),
        ("FAILED", "diverged"),
        ("KILLED", "killed"),
        ("RUNNING", "running"),
    ]

    again = mirrored(store, chosen, replace(unfinished[3], status="finished"), sole_writer=True)
    assert {name: run.info.run_id for name, run in again.items()} == {
        n: r.info.run_id for n, r in found.items()
    }
    assert (again["running"].info.status, again["killed"].info.status) == ("KILLED", "FINISHED")
    assert len(history(store, again["chosen"], "val/accuracy")) == 4
