"""Trials that share a device, and the driver that hands them out."""

import pickle
import random

import pytest
import torch
from ray import tune

from raysweep import Sweep
from raysweep.search.agenda import Agenda
from raysweep.search.plan import Plan
from raysweep.search.roster import Roster
from raysweep.search.station import Station
from raysweep.store import Store
from raysweep.training import packing
from raysweep.trial import Trial
from tests.support import CPU, pretrained, run, run_packed, toy, weights, with_dropout


@pytest.mark.parametrize("seed", range(3))
def test_packing_changes_no_result(library, store, tmp_path, seed):
    rng = random.Random(seed)
    configs = [
        with_dropout(toy()).set(
            {
                "seed": n,
                "train.tasks": rng.choice(["lorot", "rotation", "gabor", "none"]),
                "train.batch_size": rng.choice([8, 16, 30]),
                "train.epochs": rng.randint(1, 3),
            }
        )
        for n in range(3)
    ]
    for config, packed in zip(configs, run_packed(configs, library, store, CPU), strict=True):
        alone = run(config, library, other := Store(tmp_path / "alone"))
        assert (packed.metrics, packed.curves) == (alone.metrics, alone.curves)
        torch.testing.assert_close(weights(packed, store), weights(alone, other), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("saturated_at", "bytes_each", "expected"),
    [(1, 1, 1), (4, 1, 4), (99, 1, 16), (99, 20, 3), (99, 60, 1)],
)
def test_the_width_follows_throughput_and_memory(
    library, monkeypatch, saturated_at, bytes_each, expected
):
    widths = [0]

    def rate(pack, world):
        widths.append(len(pack))
        return min(len(pack), saturated_at)

    monkeypatch.setattr(packing, "_measured", {})
    monkeypatch.setattr(packing, "_steps_per_second", rate)
    monkeypatch.setattr(packing, "_free_memory", lambda device: 100 - bytes_each * widths[-1])
    (stage,) = Trial.plan(toy({"train.pack": "auto"}), library).stages
    assert packing.width_for(stage, CPU) == expected
    assert widths[-1] == 1 or widths[-1] * bytes_each < 100


def drive(sweep, library, store, slots):
    """Run a sweep on stations in this process. Returns its entries, and who held what."""
    agenda = Agenda(Plan("packed", sweep, library, store))
    agenda.load()
    roster, stations, held = Roster(agenda, 1, slots), {}, []

    def pickled(jobs):
        return {job.trial: pickle.dumps(job) for job in jobs}

    while agenda.running or agenda.workers_needed():
        while job := roster.open(name := str(len(stations))):
            stations[name] = Station(library, store, {"CPU": torch.get_num_threads()})
            stations[name].assign(pickled([job]))
        for name in [name for name in stations if name in roster]:
            added, dropped = roster.review(name, stations[name].advance())
            stations[name].assign(pickled(added), dropped)
        held.append([[job.kind for job in jobs.values()] for jobs in roster._held.values()])
    return agenda.record.entries, held


def test_only_jobs_of_one_kind_share_a_device_and_a_divergence_ends_one_alone(library, store):
    space = {
        "train.tasks": tune.grid_search(["lorot", "none"]),
        "train.lr": tune.grid_search([0.01, 1e30]),
    }
    config = toy({"train.pack": 3, "train.optimizer": "sgd", "train.epochs": 3})
    entries, held = drive(Sweep(config, space), library, store, slots=2)
    assert [e.status for e in entries] == 2 * (3 * ["finished"] + 3 * ["diverged"])
    packs = [kinds for moment in held for kinds in moment]
    assert max(map(len, packs)) == 3 and all(len(set(kinds)) == 1 for kinds in packs)


def test_no_device_is_shared_while_another_is_free(library, store):
    config = pretrained("rotation", {"train.pack": 4})
    entries, held = drive(Sweep(config, seeds=4), library, store, slots=4)
    assert {entry.status for entry in entries} == {"finished"}
    assert max(len(kinds) for moment in held for kinds in moment) == 1


def test_a_packed_search_prunes_and_keeps_to_its_budget(library, store):
    config = toy({"train.pack": "auto", "train.epochs": 4, "train.optimizer": "sgd"})
    space = {"train.lr": tune.loguniform(1e-9, 0.1)}
    sweep = Sweep(config, space, maximize="val/accuracy", trials=10, seeds=1, finalists=1)
    statuses = [entry.status for entry in drive(sweep, library, store, slots=1)[0]]
    assert len(statuses) == 11 and set(statuses) == {"finished", "pruned"}


def test_a_job_that_cannot_be_loaded_fails_with_the_reason(library, store):
    station = Station(library, store, {"CPU": torch.get_num_threads()})
    station.assign({"lost": b"cno_such_module\nthing\n."})
    assert "no_such_module" in station.advance().outcomes["lost"].reason
