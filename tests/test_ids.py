"""Pinned ids and seeded losses, so that no change retrains or alters users' results by accident.

If an id moves, a setting may be new: declare it with `settings.added`. If a loss moves, raise the
narrowest revision (docs/architecture.md), say so in the changelog, and rewrite the pins with
`python -m tests.test_ids`.
"""

import json
import os
import tempfile
from pathlib import Path

import pytest

from raysweep import recipes
from raysweep.data.library import Library
from raysweep.store import Store
from raysweep.trial import Trial
from tests.standins import write_standins
from tests.support import run

PINS = Path(__file__).with_name("pins.json")

PLANNED = {name: recipe() for name, recipe in recipes.RECIPES.items()}
PLANNED["finetune"] = PLANNED["finetune"].set({"model.pretrained": False})  # needs no network
PLANNED["lorot_ood, as published"] = recipes.lorot_ood(as_published=True)
PLANNED["lorot_ood, baseline"] = recipes.lorot_ood().set({"train.tasks": "none"})
PLANNED["lorot_ood, variant e"] = recipes.lorot_ood().set({"lorot.variant": "e"})

SMALL = {"model.backbone": "tiny", "data.size": 16, "train.precision": "fp32"}
SMALL |= {"train.epochs": 2, "train.batch_size": 16, "train.lr": 1e-3}
SMALL |= {"pretrain.epochs": 1, "pretrain.batch_size": 16}
TRAINED = {
    "lorot-i": recipes.lorot_ood().set(SMALL),
    "lorot-e": recipes.lorot_ood().set(SMALL | {"lorot.variant": "e"}),
    "rotation+gabor": recipes.pacs().set(SMALL | {"pretrain.tasks": "rotation+gabor"}),
    "ldam": recipes.imbalanced().set(SMALL | {"train.objective": "ldam", "data.imbalance": 0.5}),
    "supcon": recipes.supclr().set(SMALL),
}


def with_one_target(config):
    return config.set({"data.target": "east"}) if config.data.target else config


def ids(config, library):
    trial = Trial.plan(with_one_target(config), library)
    stages = [stage.id for stage in trial.stages]
    return {"trial": trial.id, "selection": trial.selection_id, "stages": stages}


def losses(config, library, store):
    curves = run(with_one_target(config), library, store, threads=1).curves
    return [*curves.get("pretrain/train/loss", []), *curves["train/loss"]]


@pytest.fixture(scope="module")
def standins(tmp_path_factory):
    return Library(write_standins(tmp_path_factory.mktemp("standins")))


@pytest.mark.parametrize("name", PLANNED)
def test_ids_are_as_pinned(standins, name):
    assert ids(PLANNED[name], standins) == json.loads(PINS.read_text())["ids"][name]


@pytest.mark.parametrize("name", TRAINED)
def test_seeded_losses_are_as_pinned(standins, store, name):
    pinned = json.loads(PINS.read_text())["losses"][name]
    # Processors round differently.
    assert losses(TRAINED[name], standins, store) == pytest.approx(pinned, rel=5e-4)


def test_automatic_precision_is_recorded_but_is_no_part_of_the_id(standins, tmp_path, monkeypatch):
    records = []
    for has_bf16 in (False, True):
        monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda has=has_bf16: has)
        config = TRAINED["lorot-i"].set({"train.precision": "auto"})
        records.append(run(config, standins, Store(tmp_path / str(has_bf16))))
    assert records[0].id == records[1].id
    assert [(r.provenance["device"], r.provenance["precision"]) for r in records] == [
        ("CPU", "fp32"),
        ("CPU", "bf16"),
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RAYSWEEP_CACHE"] = f"{folder}/cache"
        library, store = Library(write_standins(Path(folder))), Store(f"{folder}/runs")
        pins = {
            "ids": {name: ids(config, library) for name, config in PLANNED.items()},
            "losses": {name: losses(config, library, store) for name, config in TRAINED.items()},
        }
    PINS.write_text(json.dumps(pins, indent=2) + "\n")
