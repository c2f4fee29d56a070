"""Tasks and backbones that users write in or beside a sweep file."""

import json
import sys

import pytest

from raysweep import Task
from raysweep.cli.loading import bundled_sweeps, load_sweep
from raysweep.errors import InputError
from raysweep.trial import Trial
from tests.support import TOY, options, raysweep, run

HELPERS = """
def darken(images, amount):
    return images * amount

def kernel():
    return 3

def unused():
    return 1
"""

SWEEP = f"""
from __future__ import annotations
from typing import Literal
from ray import tune
from torch import nn
from raysweep import Sweep, Task, recipes, register_backbone
import my_helpers

import torch

LEVELS = 3
ACTIVATION = torch.relu

class Brightness(Task):
    name = "brightness"
    floor: float = 0.2
    mode: Literal["a", "b"] = "a"

    def head(self, site):
        return nn.Linear(site.width, LEVELS)

    def view(self, batch, draws):
        level = draws.integers(LEVELS)  # a comment
        return my_helpers.darken(batch.images, self.floor + level.view(-1, 1, 1, 1) / 4), level

class Net(nn.Sequential):
    def __init__(self):
        from my_helpers import kernel
        super().__init__(nn.Conv2d(3, 8, kernel()), nn.ReLU())

    def forward(self, images):
        return ACTIVATION(super().forward(images))

@register_backbone
def my_net():
    return Net()

sweep = Sweep(
    recipes.lorot_ood().set({TOY}).set({{"train.tasks": "brightness", "model.backbone": "my_net"}}),
    {{"brightness.floor": tune.grid_search([0.1, 0.3])}},
    seeds=1,
)
"""


pytestmark = pytest.mark.usefixtures("forget_users_code")


def write(folder, old="", new=""):
    sys.modules.pop("my_helpers", None)
    (folder / "my_helpers.py").write_text(HELPERS.replace(old, new))
    (folder / "mine.py").write_text(SWEEP.replace(old, new))
    return folder / "mine.py"


@pytest.mark.parametrize(
    ("old", "new", "invalidated"),
    [
        ("# a comment", "# another\n", set()),
        ("seeds=1", "seeds=5", set()),
        ("return 1", "return 2", set()),
        ("/ 4", "/ 5", {"task", "both"}),
        ("LEVELS = 3", "LEVELS = 2", {"task", "both"}),
        ("images * amount", "images / amount", {"task", "both"}),
        ("torch.relu", "torch.tanh", {"backbone", "both"}),
        ("return 3", "return 5", {"backbone", "both"}),
        ("nn.ReLU()", "nn.Tanh()", {"backbone", "both"}),
    ],
)
def test_an_edit_invalidates_just_what_depends_on_it(library, tmp_path, old, new, invalidated):
    def ids(file):
        config = load_sweep(str(file)).config
        without = {
            "both": {},
            "task": {"model.backbone": "tiny"},
            "backbone": {"train.tasks": "lorot"},
        }
        return {
            uses: Trial.plan(config.set(changes), library).id for uses, changes in without.items()
        }

    before, after = ids(write(tmp_path)), ids(write(tmp_path, old, new))
    assert {uses for uses in before if before[uses] != after[uses]} == invalidated


def test_the_example_task_trains_and_pretrains(library, store):
    config = load_sweep(str(bundled_sweeps()["my_data"])).config.set(TOY)
    tasks = {
        "train.tasks": "upside_down",
        "pretrain.tasks": "upside_down",
        "pretrain.source": "others",
    }
    record = run(
        config.set(tasks | {"pretrain.epochs": 1, "upside_down.share": 0.4}), library, store
    )
    assert (
        "train/upside_down/accuracy" in record.curves
        and "pretrain/upside_down/loss" in record.metrics
    )


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"name": "lorot"}, "cannot be called 'lorot'"),
        ({"name": "a.b"}, "cannot be called"),
        ({"name": "mine"}, "needs a `head` method"),
        (
            {"name": "mine", "head": id, "view": id, "__annotations__": {"size": int}},
            "needs a default",
        ),
    ],
)
def test_a_faulty_definition_is_refused(members, message):
    with pytest.raises(InputError, match=message):
        type("Mine", (Task,), members)


@pytest.mark.slow
def test_own_code_reaches_ray_workers_and_a_stored_trial_finds_it_again(tmp_path, root, store):
    places = "--data-root", root, "--store", store.local
    raysweep(write(tmp_path), *places)
    entries = store.sweep().entries
    assert [(e.settings, e.status) for e in entries] == [
        ({"brightness.floor": f}, "finished") for f in (0.1, 0.3)
    ]
    again = raysweep("trial", entries[0].trial, "--json", *options({"workers": 2}), *places)
    assert json.loads(again.stdout)["config"]["brightness.floor"] == 0.1


@pytest.mark.slow
def test_a_mistake_in_a_task_is_located_before_the_sweep_starts(tmp_path, root, store):
    done = raysweep(
        write(tmp_path, "images * amount", "images * amuont"),
        "--data-root",
        root,
        "--store",
        store.local,
        code=2,
    )
    assert "my_helpers.py, line 3: NameError" in done.stderr and "Traceback" not in done.stderr
