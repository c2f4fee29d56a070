"""Any edit to a user's code that can change a result gives a new id, and no other edit does."""

import os
import shutil
import subprocess
import sys

import pytest
import torch

from raysweep import Config
from raysweep.cli.loading import load_sweep
from raysweep.trial import Trial
from tests.support import TOY

FILES = {
    "mine.py": f'''
import functools
import importlib
import logging
import os
import threading
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch
from ray import tune
from torch import nn

import my_package.sub
from raysweep import Sweep, Task, recipes, register_backbone

log = logging.getLogger(__name__)

def plain(): return nn.ReLU()
def down(): return nn.MaxPool2d(2)

class Slots:
    __slots__ = ("size",)
    def __init__(self, size): self.size = size

@dataclass(frozen=True)
class Shape:
    depth: int = 4

@functools.lru_cache
def cached(): return 11

@torch.no_grad()
def decorated(): return 12

@dataclass(slots=True)
class Options:
    rate: float = 0.31
    sizes: list = field(default_factory=lambda: [SIZE])

@functools.singledispatch
def dispatched(value): return 0

@dispatched.register
def _(value: int): return 14

HERE, LOCK, SIZE, NAME = Path(__file__).parent, threading.Lock(), 33, "ra" + "te"
def use(module): return module.handed()

BLOCKS = [plain, down]
WIDTHS = [[32, 32], [64]]
VALUES = (Fraction(1, 2), Decimal("0.7"), Slots(5), Shape(), np.arange(3), {{"p", "q", "r"}})
PARTIAL = functools.partial(max, 13)
TRIALS = 4

class Net(nn.Sequential):
    def __init__(self):
        """A docstring."""
        super().__init__(nn.Conv2d(3, 8, 3), *[block() for block in BLOCKS])  # a comment

    def forward(self, images):
        log.debug("forward", os.getenv("SCALE"))
        if images.ndim == 4 and len(images): pass
        return super().forward(images)

    def reach(self):
        def later():
            from my_package import late
            return late.value()
        picked = getattr(my_package.picked, "a" + "b")
        table = np.loadtxt(Path(__file__).parent / "table.txt")
        helpers = my_package.sub.helper, use(my_package.sub), cached(), decorated(), PARTIAL
        others = Options, dispatched, LOCK, HERE / "my_package" / "deep.json"
        return others, WIDTHS, VALUES, helpers, later, picked, table

@register_backbone
def my_net():
    net = Net()
    net.rate = float((HERE / f"{{NAME}}.txt").read_text())
    net[0].bias.data = torch.load(os.environ["BIAS"])
    return net

space = {{"train.lr": tune.uniform(0.1, 0.2)}}
config = recipes.lorot_ood().set({TOY}).set({{"model.backbone": "my_net"}})
sweep = Sweep(config, space, trials=TRIALS)
''',
    "my_package/__init__.py": "from . import picked",
    "my_package/sub.py": "def helper(): return 21\ndef handed(): return 22",
    "my_package/late.py": "def value(): return 23",
    "my_package/picked.py": "def ab(): return 24",
    "my_package/deep.json": "[34]",
    "rate.txt": "0.35",
    "table.txt": "1 2 25",
}


@pytest.fixture
def id_after(library, tmp_path, monkeypatch, forget_users_code):
    torch.save(torch.zeros(8), tmp_path.parent / "bias")
    monkeypatch.setenv("BIAS", str(tmp_path.parent / "bias"))
    (tmp_path / "my_package").mkdir()

    def id_after(old="", new=""):
        assert not old or "".join(FILES.values()).count(old) == 1
        forget_users_code()
        for name, text in FILES.items():
            (tmp_path / name).write_text(text.replace(old, new))
        return Trial.plan(load_sweep(str(tmp_path / "mine.py")).config, library).id

    return id_after


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[plain, down]", "[plain, down, plain, plain, down, plain]"),
        ("[plain, down]", "[down, plain]"),
        ("[[32, 32], [64]]", "[[32], [32, 64]]"),
        ("Fraction(1, 2)", "Fraction(1, 4)"),
        ('"0.7"', '"0.8"'),
        ("Slots(5)", "Slots(6)"),
        ("int = 4", "int = 5"),
        ("arange(3)", "arange(3.0)"),
        ('"r"', '"s"'),
        ("max, 13", "min, 13"),
        *((f"return {n}", "return 0") for n in (11, 12, 14, 21, 22, 23, 24)),
        ("0.31", "0.3"),
        ("33, ", "3, "),
        ("2 25", "2 26"),
        ("[34]", "[3]"),
        ("0.35", "0.3"),
    ],
)
def test_an_edit_that_can_change_the_result_changes_the_id(id_after, old, new):
    assert id_after() != id_after(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# another\n\n"),
        ("A docstring.", "Another."),
        ("4 and len(images): pass", "4 \\\n    and len(images):\n            pass"),
        ("0.1, 0.2", "0.1, 0.3"),
        ("TRIALS = 4", "TRIALS = 40"),
    ],
)
def test_any_other_edit_keeps_it(id_after, old, new):
    assert id_after() == id_after(old, new)


def test_weights_that_a_backbone_loads_by_itself_count(id_after, tmp_path):
    before = id_after()
    torch.save(torch.ones(8), tmp_path.parent / "bias")
    assert id_after() != before


def test_environment_variables_that_it_reads_count(id_after, monkeypatch):
    before = id_after()
    monkeypatch.setenv("SCALE", "2")
    assert id_after() != before


def test_code_that_was_edited_after_it_was_loaded_is_not_taken_for_the_new_code(
    id_after, library, tmp_path
):
    edited = id_after("return 11", "return 0")
    id_after()
    config = load_sweep(str(file := tmp_path / "mine.py")).config
    file.write_text(file.read_text().replace("return 11", "return 0"))
    assert Trial.plan(config, library).id != edited


@pytest.mark.slow
def test_another_process_in_another_folder_finds_the_same_id(id_after, root, tmp_path):
    code = (
        "import sys; from raysweep.cli.loading import load_sweep; from raysweep.trial import *; "
        "print(Trial.plan(load_sweep(sys.argv[1]).config, Library(sys.argv[2])).id)"
    )
    ours, moved = id_after(), shutil.copytree(tmp_path, tmp_path.with_name("moved"))
    changes = {"PYTHONHASHSEED": "7"}
    command = [sys.executable, "-c", code, moved / "mine.py", root]
    assert subprocess.check_output(command, env=os.environ | changes, text=True).strip() == ours


def test_a_setting_that_is_added_changes_ids_only_away_from_its_default(library, monkeypatch):
    from raysweep.settings import added
    from raysweep.training.schedule import Schedule, TrainSettings

    class Later(Schedule):
        smoothing: float = added(0.0)

    class LaterTrain(Later, TrainSettings):
        pass

    before = Trial.plan(Config().set(TOY), library).id
    monkeypatch.setattr("raysweep.chain.Schedule", Later)
    later = Config(train=LaterTrain()).set(TOY)
    assert Trial.plan(later, library).id == before
    assert Trial.plan(later.set({"train.smoothing": 0.1}), library).id != before
