import re
import shutil
from pathlib import Path

import pytest

from raysweep import Config, recipes
from raysweep.data.library import Library
from raysweep.errors import InputError
from raysweep.tasks import LOSS_TERMS
from raysweep.trial import Trial
from tests.support import toy, write_colours


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("lorot.wieght", 1, "Did you mean 'lorot.weight'"),
        ("trian.lr", 1, "Did you mean 'train.lr'"),
        ("lorot.weight", -1, "lorot.weight must be at least 0, not -1"),
        ("lorot.weight", "nan", "must be a number"),
        ("train.lr", "0,1", "must be a number"),
        ("train.epochs", 2.5, "must be a whole number"),
        ("train.epochs", 0, "at least 1"),
        ("lorot.variant", "x", "one of i, e"),
        ("lorot.patch", "4", "2 values separated by commas"),
        ("train.cuda_graph", "maybe", "one of true, false"),
        ("train.tasks", "lorott", "Did you mean 'lorot'"),
        ("train.tasks", "lorot,lorot", r"joins tasks with \+"),
        ("train.objective", "lorot", "Unknown train.objective"),
        ("data.source", " ", "some text"),
    ],
)
def test_mistakes_are_named(key, value, message):
    with pytest.raises(InputError, match=message):
        Config().set({key: value})


def test_text_and_values_give_the_same_config():
    typed = {"lorot.patch": "2, 8", "lorot.variant": "I", "data.limit": "1e3", "data.ood": "None"}
    values = {"lorot.patch": (2, 8), "lorot.variant": "i", "data.limit": 1000, "data.ood": ()}
    assert toy(typed) == toy(values)


@pytest.mark.parametrize("recipe", recipes.RECIPES.values())
def test_stored_settings_rebuild_the_config(recipe):
    assert Config().set(recipe().effective()).effective() == recipe().effective()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"train.tasks": "none"}, {"train.tasks": "none", "lorot.weight": 0.4}),
        ({}, {"lorot.pooling": "dense"}),
        ({"lorot.variant": "e"}, {"lorot.variant": "e", "lorot.patch": "4,4"}),
        ({"lorot.patch": "2,0.5"}, {"lorot.patch": "2,8"}),
        ({"lorot.weight": 0.3}, {"lorot.weight": 0.1 + 0.2}),
        ({}, {"train.cuda_graph": True, "data.limit": 5000}),
    ],
)
def test_what_has_no_effect_is_not_in_the_id(library, one, other):
    assert Trial.plan(toy(one), library).id == Trial.plan(toy(other), library).id


def test_what_has_an_effect_is_in_the_id(library):
    changes = {"seed": 1, "workers": 2, "lorot.weight": 0.2, "lorot.patch": "4,4", "train.lr": 0.5}
    changes |= {"data.limit": 50, "data.size": 24, "data.ood": "none", "ood.score": "msp"}
    changes |= {"train.epochs": 3, "model.backbone": "resnet32", "data.val_fraction": 0.2}
    ids = {Trial.plan(toy({key: value}), library).id for key, value in changes.items()}
    assert len(ids - {Trial.plan(toy(), library).id}) == len(changes)


def test_the_id_follows_the_datas_content_and_not_its_place(library, root, tmp_path):
    moved = shutil.copytree(root, tmp_path / "moved")
    assert Trial.plan(toy(), Library(moved)).id == Trial.plan(toy(), library).id
    write_colours(moved / "colours/train.parquet", 90, seed=99)
    assert Trial.plan(toy(), Library(moved)).id != Trial.plan(toy(), library).id


def test_the_manual_lists_exactly_the_settings_that_exist():
    manual = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    documented = set(re.findall(r"^\| `([a-z0-9_.]+)` \|", manual, re.MULTILINE))
    ours = {
        name: kind() for name, kind in LOSS_TERMS.items() if kind.__module__.startswith("raysweep.")
    }
    sections = Config()._sections() | ours
    keys = {f"{name}.{key}".lstrip(".") for name, part in sections.items() for key in part.values()}
    weights = {f"{name}.weight" for name in ours}  # described once for all tasks
    assert documented - weights - set(recipes.RECIPES) == keys - weights
