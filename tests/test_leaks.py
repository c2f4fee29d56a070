"""On users' own data, no test or OOD image reaches training in any form."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from raysweep.data.library import Library
from raysweep.errors import InputError
from raysweep.trial import Trial
from tests.support import (
    cli_trial,
    json_of,
    photo,
    run,
    toy,
    write_photos,
    write_sweep,
)

ALONE = {"data.ood": "none", "data.ood_val": "none"}
COPIES = [("jpg", 64), ("png", 40), ("webp", 150), ("png", 64)]


def planned(source, changes=None, store=None):
    return Trial.plan(toy(ALONE | {"data.source": source} | (changes or {})), Library(), store)


def seeds(images, source):
    names = Library().dataset(str(source)).names(images.rows)
    return {int(Path(name).name.partition("-")[0]) for name in names}


@pytest.mark.parametrize(("suffix", "side"), COPIES[:3])
def test_copies_stay_on_one_side_of_our_splits(tmp_path, suffix, side):
    write_photos(write_photos(tmp_path, range(80)), range(80), suffix, side)
    data = planned(tmp_path).data
    sides = [seeds(images, tmp_path) for images in (data.train, data.val, data.test)]
    assert sum(map(len, sides)) == 80 and len(data.test) == 16


@pytest.mark.parametrize(("suffix", "side"), COPIES)
@pytest.mark.parametrize(("tested", "trained"), [("new", "old"), ("test", "train")])
def test_copies_of_test_images_are_left_out_and_counted(tmp_path, tested, trained, suffix, side):
    write_photos(tmp_path / tested, range(20))
    write_photos(write_photos(tmp_path / trained, range(20, 50)), range(12), suffix, side)
    data = planned(tmp_path, {"data.target": "new" if tested == "new" else "none"}).data
    assert seeds(data.train, tmp_path) | seeds(data.val, tmp_path) == set(range(20, 50))
    assert len(data.test) == 20 and "left out of training: 12" in data.notes[0]


@pytest.mark.parametrize("key", ["ood", "ood_val"])
@pytest.mark.parametrize(("suffix", "side"), COPIES)
def test_training_images_are_left_out_of_an_ood_set_and_counted(tmp_path, key, suffix, side):
    source = write_photos(tmp_path / "photos", range(40))
    strays = write_photos(write_photos(tmp_path / "strays", range(50, 70)), range(9), suffix, side)
    data = planned(source, {f"data.{key}": strays}).data
    assert seeds(getattr(data, key)["strays"], strays) == set(range(50, 70))
    assert f"left out of {strays}: 9" in data.notes[0]


def test_many_versions_of_each_photo_stay_together(tmp_path):
    for suffix, side in product(("png", "jpg", "webp"), (48, 64, 96, 128, 160)):
        write_photos(tmp_path, range(20), suffix, side)
    data = planned(tmp_path).data
    assert not seeds(data.test, tmp_path) & seeds(data.train, tmp_path)


def test_no_part_of_the_target_domain_may_have_been_trained_on(tmp_path, store):
    for number, folder in enumerate(("a/train", "a/test", "b/train", "b/test")):
        write_photos(tmp_path / "photos" / folder, range(20 * number, 20 * number + 20))
    part = ALONE | {"data.source": tmp_path / "photos", "data.target_part": "test"}
    on_a = run(toy(part | {"data.target": "b"}), Library(), store)
    with pytest.raises(InputError, match="18 of the 40 images of the target domain a"):
        Trial.plan(toy(part | {"data.target": "a", "model.weights": on_a.id}), Library(), store)


def test_the_odd_test_image_is_left_out_of_pretraining(tmp_path):
    write_photos(tmp_path / "photos/train", range(30))
    write_photos(tmp_path / "photos/test", range(100, 220))
    pool = write_photos(write_photos(tmp_path / "pool", range(300, 400)), [100], "jpg", 48)
    trial = planned(tmp_path / "photos", {"pretrain.tasks": "rotation", "pretrain.source": pool})
    pretraining = trial.stages[0].data
    assert 100 not in seeds(pretraining.train, pool) and len(pretraining.train) > 85
    assert f"left out of pretrain.source={pool}" in trial.data.notes[-1]


def test_a_withheld_class_is_never_pretrained_on(library, store):
    withheld = {"data.ood": "class:red"}
    pretraining = {"pretrain.source": "colours", "pretrain.epochs": 1}
    for changes in (
        pretraining | {"pretrain.tasks": "supervised"},
        pretraining | {"pretrain.tasks": "rotation"},
        pretraining | {"pretrain.tasks": "supervised", "pretrain.source": "others"},
        {"model.weights": run(toy(), library, store).id},
    ):
        with pytest.raises(InputError, match="class red"):
            Trial.plan(toy(withheld | changes), library, store)
    same = toy(withheld | {"pretrain.source": "same", "pretrain.tasks": "supervised"})
    assert Trial.plan(same, library).stages[0].data.classes == ("blue", "green")


def test_weights_that_saw_one_resized_test_image_are_refused(tmp_path, store):
    write_photos(tmp_path / "first/train", range(30))
    trained = run(
        toy(
            ALONE
            | {"data.source": tmp_path / "first", "data.val_fraction": 0, "data.test_fraction": 0}
        ),
        Library(),
        store,
    )
    write_photos(tmp_path / "second/train", range(40, 70))
    write_photos(write_photos(tmp_path / "second/test", range(100, 220)), [7], "jpg", 48)
    with pytest.raises(InputError, match=r"seen 1 of the 121 images .* such as .*7-48.jpg"):
        planned(tmp_path / "second", {"model.weights": trained.id}, store)


@pytest.mark.slow
def test_our_own_files_are_refused_with_a_target_that_they_trained_on(
    cli, library, store, tmp_path
):
    east = {"data.source": "sites", "data.target": "east"}
    record = store.result(cli_trial(cli, east)["id"])
    cli("export", record.id, "--out", tmp_path / "model")
    alone = shutil.copy(tmp_path / "model/model.safetensors", tmp_path / "renamed.safetensors")
    stage = shutil.copy(store.local / f"stages/{record.stages[0]}.safetensors", tmp_path / "s.bin")
    other = type(store)(tmp_path / "other")
    for file, own in (
        (tmp_path / "model/model.safetensors", store),
        (alone, other),
        (stage, store),
    ):
        Trial.plan(toy(east | {"model.weights": file}), library, own)
        with pytest.raises(InputError, match="54 of the 60 images of the target domain north"):
            Trial.plan(toy(east | {"model.weights": file, "data.target": "north"}), library, own)

    onward = run(toy({"model.weights": alone}), library, other)
    with pytest.raises(InputError, match="target domain north"):
        changes = {"model.weights": onward.id, "data.target": "north"}
        Trial.plan(toy(east | changes), library, other)


@pytest.mark.slow
@pytest.mark.parametrize("names", [["None", "Paris, TX", "Paris"], ["each", "none", 'a,"b",']])
def test_any_name_works_as_a_domain(cli, store, tmp_path, names):
    for number, name in enumerate(names):
        write_photos(tmp_path / "photos" / name, range(20 * number, 20 * number + 12))
    changes = {"data.source": str(tmp_path / "photos"), "data.target": "each", "train.epochs": 1}
    cli(write_sweep(tmp_path, "{}", "seeds=1", **changes))
    tested = []
    for entry in store.sweep().entries:
        tested += [name for name in entry.metrics if name.startswith("domain/")]
        assert json_of(cli, "trial", entry.trial)["id"] == entry.trial
    assert sorted(tested) == sorted(f"domain/{name}/accuracy" for name in names)
    typed = cli_trial(cli, changes | {"data.target": names[1].title()})
    assert f"domain/{names[1]}/accuracy" in typed["metrics"]


def test_a_class_with_a_comma_can_be_withheld(tmp_path):
    write_photos(tmp_path, range(60), classes=("cat", "dog", "fox, red"))
    assert planned(tmp_path, {"data.ood": "class:fox, red"}).data.classes == ("cat", "dog")


def test_photos_from_a_fixed_camera_do_not_become_one_picture(tmp_path):
    for number in range(60):
        pixels = np.array(photo(0), int)
        pixels[number : number + 4, 30:34] += 25
        (folder := tmp_path / str(number % 2)).mkdir(exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")
    assert np.bincount(Library().dataset(str(tmp_path)).index_with_copies.copies).max() <= 32


@pytest.mark.parametrize("name", ["aerial_3src", "digits_4dom", "trashnet"])
def test_different_real_photos_are_not_merged(real_data, name):
    index = Library(real_data).dataset(name).index_with_copies
    assert len(set(index.copies)) == len(set(index.digests))
