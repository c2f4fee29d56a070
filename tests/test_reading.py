"""The rules by which files become labels and splits: read right, or refused with the cause."""

import json
import re
import shlex
import shutil
import tarfile
import zipfile

import openpyxl
import pytest

from raysweep.data.cache import cached_datasets, delete_cached
from raysweep.data.library import Library
from raysweep.errors import InputError
from raysweep.trial import Trial
from tests.files import (
    PETS,
    counts,
    images,
    in_classes,
    lines,
    noise,
    opened,
    put,
    read,
    settings_for,
    splits_of,
    told,
)
from tests.support import TOY, options, toy, write_parquet, write_sweep

FLAT = [(f"img/{n}.png", PETS[n % 3]) for n in range(12)]


def table(path, rows, header="path,label"):
    return lines(path, header, *(",".join(map(str, row)) for row in rows))


def flat(root):
    return images(root, dict(FLAT))


def offered(source):
    """The settings that the refusal offers."""
    with pytest.raises(InputError, match="Choose one") as refusal:
        splits_of(source)
    found = re.findall(r"^  --set (.+)$", str(refusal.value), re.MULTILINE)
    return [dict([shlex.split(own)[0].removeprefix("data.").split("=", 1)]) for own in found]


def test_saved_predictions_are_never_labels(tmp_path):
    rows = in_classes(tmp_path)
    wrong = [(path, "dog", 0.9, False, "") for path, _ in rows]
    table(tmp_path / "out.csv", wrong, "path,label,confidence,unknown,error")
    table(tmp_path / "predictions.csv", (row[:2] for row in wrong))
    assert read(tmp_path) == dict(rows)
    assert "out.csv, predictions.csv" in told(tmp_path)


@pytest.mark.parametrize("spell", [str, PETS.index], ids=["names", "numbers"])
def test_a_table_that_contradicts_the_folders_is_used_only_when_asked(tmp_path, spell):
    rows = in_classes(tmp_path)
    corrected = {path: str(spell(pet)) for path, pet in [*rows, ("cat/0.png", "dog")]}
    table(tmp_path / "labels.csv", corrected.items())
    assert [read(tmp_path, **choice) for choice in offered(tmp_path)] == [corrected, dict(rows)]


@pytest.mark.parametrize("old", [[(FLAT[0][0], "dog"), *FLAT[1:]], FLAT[:8]], ids=["label", "rows"])
def test_two_versions_of_a_table_are_not_merged(tmp_path, old):
    table(flat(tmp_path) / "labels.csv", FLAT)
    table(tmp_path / "labels_old.csv", old)
    assert [read(tmp_path, **choice) for choice in offered(tmp_path)] == [dict(FLAT), dict(old)]
    assert "labels_old.csv" in told(tmp_path, table="labels.csv")


def test_folds_are_offered_one_by_one(tmp_path):
    rows = [f"{path} {pet}" for path, pet in in_classes(tmp_path / "images")]
    for fold in range(2):
        lines(tmp_path / f"labels/train{fold}.txt", *rows[fold::2])
        lines(tmp_path / f"labels/test{fold}.txt", *rows[1 - fold :: 2])
    *folds, folders = (
        read(tmp_path, "split", **own)["images/cat/0.png"] for own in offered(tmp_path)
    )
    assert (folds, folders) == ([("train",), ("test",)], ("",))


def test_one_table_gives_the_labels_and_another_the_test_images(tmp_path):
    table(flat(tmp_path) / "labels.csv", FLAT)
    lines(tmp_path / "test.txt", *(path for path, _ in FLAT[:3]))
    assert read(tmp_path, "label", "split") == {
        path: (pet, "test" if row < 3 else "train") for row, (path, pet) in enumerate(FLAT)
    }


def test_a_table_keeps_the_splits_of_its_images_folders(tmp_path):
    rows = [
        *in_classes(tmp_path, "train/{label}{n}.png"),
        *in_classes(tmp_path, "test/{label}{n}.png"),
    ]
    table(tmp_path / "metadata.csv", rows, "file_name,label")
    assert read(tmp_path, "label", "split") == {p: (pet, p.split("/")[0]) for p, pet in rows}


def test_a_split_that_no_table_lists_comes_from_its_folders_under_the_same_labels(tmp_path):
    rows = in_classes(tmp_path, "train/{label}/{n}.png")
    table(tmp_path / "labels.csv", ((path, PETS.index(pet)) for path, pet in rows))
    in_classes(tmp_path, "test/{label}/{n}.png")
    assert read(tmp_path, "label", "split")["test/dog/0.png"] == ("1", "test")


def test_an_image_with_two_labels_is_refused(tmp_path):
    table(flat(tmp_path) / "labels.csv", [*FLAT, (FLAT[0][0], "dog")])
    with pytest.raises(InputError, match=r"line 14: .*0\.png is 'dog' here and 'cat' above"):
        splits_of(tmp_path)
    assert len(opened(tmp_path).index) == 12  # which is all that pretraining needs


@pytest.mark.parametrize("heading", ["category", "labels", "Target"])
def test_other_usual_headings_are_used_or_asked_about(tmp_path, heading):
    rows = [
        (path, pet, "Test" if n < 3 else "Train", f"p{n // 2}")
        for n, (path, pet) in enumerate(FLAT)
    ]
    table(flat(tmp_path / "flat") / "data.csv", rows, f"photo,{heading},set,patient_id")
    assert read(tmp_path / "flat", "label", "split", "group") == {
        path: (pet, split.lower(), group) for path, pet, split, group in rows
    }
    rows = in_classes(tmp_path / "both")
    places = {path: ("in", "out")[n % 2] for n, (path, _) in enumerate(rows)}
    table(tmp_path / "both/data.csv", places.items(), f"path,{heading}")
    choices = offered(tmp_path / "both")
    assert [read(tmp_path / "both", **choice) for choice in choices] == [places, dict(rows)]


def test_several_labels_for_an_image_are_refused_only_where_labels_matter(tmp_path):
    table(
        flat(tmp_path / "tags") / "tags.csv",
        ((p, n % 2, int(n > 3)) for n, (p, _) in enumerate(FLAT)),
        "path,furry,small",
    )
    assert offered(tmp_path / "tags") == [{"label_column": "furry"}, {"label_column": "small"}]
    in_classes(tmp_path / "pets")
    assert len(splits_of(tmp_path / "pets", ood=tmp_path / "tags").ood["tags"]) == 12


def test_numbers_are_numbers_and_missing_values_are_missing(tmp_path):
    labels = ["1", "01", "1.0", "1", "2", "2.0", "2", "2", "NA", "-1", "", "nan"]
    table(
        flat(tmp_path) / "a.csv",
        ((p, n, "NA") for (p, _), n in zip(FLAT, labels, strict=True)),
        "path,label,group",
    )
    assert counts(tmp_path, "label") == {"": 4, "1": 4, "2": 4}
    assert counts(tmp_path, "group") == {"": 12}
    data = splits_of(tmp_path)
    assert (data.classes, len(data.train)) == (("1", "2"), 6)
    assert "4 images without a class are left out, such as 8.png" in data.notes


def test_names_that_only_look_missing_or_equal_stay_classes(tmp_path):
    for number, classes in enumerate([("-1", "1"), ("None", "na")]):
        table(
            flat(tmp_path / str(number)) / "a.csv",
            ((p, classes[n % 2]) for n, (p, _) in enumerate(FLAT)),
        )
        assert set(counts(tmp_path / str(number), "label")) == set(classes)
    assert set(counts(images(tmp_path / "shirts", ["0/a.png", "00/a.png"]), "label")) == {"0", "00"}


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["кот", "пёс"]),
        ("cp932", ["猫", "犬"]),
        ("gb18030", ["猫", "狗"]),
        ("cp949", ["개", "소"]),
    ],
)
def test_another_code_page_is_refused_until_it_is_named(tmp_path, encoding, names):
    file = table(flat(tmp_path) / "a.csv", ((p, names[n % 2]) for n, (p, _) in enumerate(FLAT)))
    put(file, file.read_text().encode(encoding))
    assert {"encoding": encoding} in offered(tmp_path)
    assert set(counts(tmp_path, "label", encoding=encoding)) == set(names)


def test_western_text_needs_no_setting(tmp_path):
    names = ["coração", "Größe", "l’été – «chaud»", "jää"]
    file = table(flat(tmp_path) / "a.csv", ((p, names[n % 4]) for n, (p, _) in enumerate(FLAT)))
    put(file, file.read_text().encode("cp1252"))
    assert set(counts(tmp_path, "label")) == set(names)


def test_an_open_quote_is_refused_and_a_long_caption_is_not(tmp_path):
    rows = [(*row, "") for row in FLAT]
    table(
        flat(tmp_path) / "a.csv", [(*FLAT[0], '"asleep,\nat last"'), *rows[1:]], "path,label,note"
    )
    assert read(tmp_path) == dict(FLAT)
    table(tmp_path / "a.csv", [*rows[:2], (*FLAT[2], '"5 wide'), *rows[3:]], "path,label,note")
    with pytest.raises(InputError, match="line 4: a quote is opened"):
        read(tmp_path)


def test_bare_names_are_found_in_their_own_split_or_refused(tmp_path):
    images(tmp_path, (f"{folder}/{n}.png" for folder in ("a", "test", "train") for n in range(12)))
    rows = [(f"{n}.png", PETS[n % 3]) for n in range(12)]
    table(tmp_path / "train.csv", rows)
    assert read(tmp_path) == {f"train/{name}": pet for name, pet in rows}
    (tmp_path / "train/5.png").unlink()
    with pytest.raises(InputError, match=r"train/5\.png \(No such file"):
        splits_of(tmp_path)
    images(tmp_path, ["train/5.png"])
    (tmp_path / "train.csv").rename(tmp_path / "labels.csv")
    assert offered(tmp_path) == [{"images": folder} for folder in ("a", "test", "train")]
    assert read(tmp_path, images="a") == {f"a/{name}": pet for name, pet in rows}


def test_bare_names_are_found_in_their_classes(tmp_path):
    rows = in_classes(tmp_path)
    table(tmp_path / "a.csv", ((p[4:], pet, p[4] < "3") for p, pet in rows), "name,label,is_train")
    assert read(tmp_path, "label", "split") == {
        p: (pet, "train" if p[4] < "3" else "test") for p, pet in rows
    }


@pytest.mark.parametrize("start", ["/kaggle/input/set/", "C:\\Users\\me\\", "./", "../input/"])
def test_paths_from_another_machine(tmp_path, start):
    table(flat(tmp_path) / "a.csv", ((start + path.upper(), pet) for path, pet in FLAT))
    assert read(tmp_path) == read(tmp_path / "a.csv", root=tmp_path) == dict(FLAT)


def write_as(kind, root, rows):
    headings = ["a", "b", "c", "d", "e", "f"]
    if kind == "jsonl":
        lines(
            root / "t.jsonl", *(json.dumps(dict(zip(headings, row, strict=True))) for row in rows)
        )
    elif kind == "xlsx":
        book = openpyxl.Workbook()
        for row in [headings, *rows]:
            book.active.append(row)
        book.save(root / "t.xlsx")
    elif kind == "parquet":
        columns = dict(zip(headings, zip(*rows, strict=True), strict=True))
        write_parquet(root / "t.parquet", [noise(row[1]) for row in rows], **columns)
        return ["image", *"cdef"]
    elif kind == "txt":
        lines(root / "t.txt", *("\t".join(map(str, row)) for row in rows))
        return "23456"
    else:
        table(root / "t.csv", rows, ",".join(headings))
    return "bcdef"


@pytest.mark.parametrize("kind", ["csv", "jsonl", "xlsx", "txt", "parquet"])
def test_any_table_is_read_by_saying_so(tmp_path, kind):
    rows = [(n, f"{n}.png", PETS[n % 3], f"site {n % 2}", n // 4, n // 2) for n in range(12)]
    images(tmp_path, (f"{folder}/{row[1]}" for row in rows for folder in ("large", "small")))
    table(tmp_path / "other.csv", [("large/0.png", "bird")])
    roles = ("path", "label", "domain", "split", "group")
    chosen = {f"{r}_column": c for r, c in zip(roles, write_as(kind, tmp_path, rows), strict=True)}
    chosen |= {"table": f"t.{kind}", "images": "small"}
    assert list(read(tmp_path, *roles[1:], **chosen).values()) == [
        (pet, site, ("train", "val", "test")[part], str(group))
        for *_, pet, site, part, group in rows
    ]
    with pytest.raises(InputError, match=r"Unknown column of .*data\.label_column, 'kind'"):
        read(tmp_path, **chosen | {"label_column": "kind"})


def test_sheets_are_tables(tmp_path):
    book = openpyxl.Workbook()
    for name, rows in (("Train", FLAT[3:]), ("Test", FLAT[:3])):
        sheet = book.create_sheet(name)
        for path, pet in [("file", "label"), *rows]:
            sheet.append([path, PETS.index(pet) if pet in PETS else pet])
    book.save(flat(tmp_path) / "labels.xlsx")
    assert counts(tmp_path, "split") == {"train": 9, "test": 3}
    assert counts(tmp_path, "label", table="labels.xlsx#Test") == {"0": 1, "1": 1, "2": 1}


def test_a_merged_cell_labels_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [("file", "label"), *((path, "") for path, _ in FLAT)]:
        book.active.append(row)
    for top, pet in zip((2, 6, 10), PETS, strict=True):
        book.active[f"B{top}"] = pet
        book.active.merge_cells(f"B{top}:B{top + 3}")
    book.save(flat(tmp_path) / "labels.xlsx")
    assert read(tmp_path) == {path: PETS[n // 4] for n, (path, _) in enumerate(FLAT)}


def test_every_file_that_could_hold_labels_is_accounted_for(tmp_path):
    rows = in_classes(tmp_path / "images")
    for name in ("train_test_split.txt", "splits.mat", "meta/info.json", "extra.zip", "log.jsonl"):
        put(tmp_path / name, b"\xff 1 0\n")
    lines(tmp_path / "train_test_split.txt", "71 0", "72 1")
    for path, _ in rows:
        lines(tmp_path / "boxes" / path.replace("png", "txt"), "0 0.5 0.5 1 1")
    lines(tmp_path / "README.txt", "Pets.")
    assert counts(tmp_path, "label") == dict.fromkeys(PETS, 4)
    notes = " ".join(splits_of(tmp_path).notes)
    assert all(
        name in notes for name in ("_split.txt", ".mat", ".json", ".zip", ".jsonl", "boxes/")
    )
    assert "README" not in notes


def test_images_that_no_table_lists_are_counted(tmp_path):
    table(flat(tmp_path) / "labels.csv", FLAT[:9])
    assert "3 images in no table are left out" in told(tmp_path)


@pytest.mark.parametrize(
    "template",
    [
        "{label}/{label} {n}/a.png",
        "{label}/images/{n}.png",
        "a/{label}/{label}{n}/{label}{n}-1/a.png",
    ],
)
def test_subfolders_belong_to_their_class(tmp_path, template):
    rows = in_classes(tmp_path, template)
    assert read(tmp_path, "label", "domain") == {path: (pet, "") for path, pet in rows}


def test_a_class_with_most_images_in_subfolders(tmp_path):
    rows = dict(in_classes(tmp_path, count=2)) | {f"cat/{n % 2}/{n}.png": "cat" for n in range(9)}
    assert read(images(tmp_path, rows)) == rows


def test_levels_that_could_be_either_are_asked_about_or_given(tmp_path):
    for site in ("east/spring", "east/autumn", "west/spring"):
        in_classes(tmp_path, site + "/{label}/{n}.png")
    assert {"folders": "domain/any/class"} in offered(tmp_path)
    found = read(tmp_path, "domain", "group", "label", folders="domain/group/class")
    assert found["east/autumn/dog/1.png"] == ("east", "autumn", "dog")


@pytest.mark.parametrize(
    "names",
    [
        ("Train", "Dev", "Test"),
        ("train_set", "val_set", "test_set"),
        ("cars_train", "cars_val", "cars_test"),
        ("TrainImages", "ValidationImages", "TestImages"),
        ("1 training", "2 eval", "3 testing"),
    ],
)
def test_usual_spellings_of_split_folders(tmp_path, names):
    for count, name in enumerate(names, 1):
        in_classes(tmp_path, name + "/{label}/{n}.png", count)
    assert counts(tmp_path, "split") == {"train": 3, "val": 6, "test": 9}
    assert counts(tmp_path, "domain") == {"": 18}


def test_classes_that_sound_like_splits_are_classes(tmp_path):
    classes = ["bullet_train", "test_tube", "train", "bus"]
    images(tmp_path / "a", (f"{name}/1.png" for name in classes))
    images(
        tmp_path / "b", (f"{split}/{name}/1.png" for name in classes for split in ("train", "test"))
    )
    assert (
        set(counts(tmp_path / "a", "label")) == set(counts(tmp_path / "b", "label")) == set(classes)
    )


@pytest.mark.parametrize("folder", ["test", "test/unknown", "test/test"])
def test_an_unlabelled_test_folder_is_set_aside_for_pretraining_too(tmp_path, folder):
    in_classes(tmp_path, "train/{label}/{n}.png", 10)
    images(tmp_path, (f"{folder}/{n}.png" for n in range(5)))
    changes = {"data.source": tmp_path, "data.ood": "none", "data.ood_val": "none"}
    config = toy(changes | {"pretrain.source": "same", "pretrain.tasks": "rotation"})
    pretraining, classifier = (stage.data for stage in Trial.plan(config, Library()).stages)
    assert [len(own) for own in classifier.sets().values()] == [24, 3, 3]
    assert set(pretraining.train.rows) == set(classifier.train.rows)
    assert "5 test images without a class" in classifier.notes[0]


@pytest.mark.parametrize(("part", "name"), [("val", "validation set"), ("test", "test set")])
def test_a_split_that_shares_no_class_is_a_misreading(tmp_path, part, name):
    table(flat(tmp_path) / "train.csv", FLAT[3:])
    table(tmp_path / f"{part}.csv", ((path, PETS.index(pet)) for path, pet in FLAT[:3]))
    with pytest.raises(InputError, match=f"the {name} shares no class.*0, 1, 2.*cat, dog, fox"):
        splits_of(tmp_path)


@pytest.mark.parametrize("target", ["a", "c"])
def test_a_domain_that_shares_no_class_is_a_misreading(tmp_path, target):
    for domain in "ab":
        in_classes(tmp_path, domain + "/{label}/{n}.png")
    in_classes(tmp_path, "c/{label}s/{n}.png")
    with pytest.raises(InputError, match="shares no class"):
        splits_of(tmp_path, target=target, val_fraction=0)


def test_a_limit_keeps_every_class(tmp_path):
    in_classes(tmp_path, "train/{label}/{n}.png", 30)
    in_classes(tmp_path, "test/{label}/{n}.png")
    images(tmp_path, ["train/yak/0.png"])
    data = splits_of(tmp_path, limit=12, val_fraction=0)
    assert (data.classes, len(data.train)) == ((*PETS, "yak"), 12)


def test_a_withheld_class_is_matched_like_any_name(tmp_path):
    in_classes(tmp_path, count=20)
    assert (
        splits_of(tmp_path, ood="class:FOX").fingerprints()
        == splits_of(tmp_path, ood="class:fox").fingerprints()
    )


def test_an_archive_is_unpacked_again_when_it_or_the_cache_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSWEEP_CACHE", str(tmp_path / "cache"))
    for count in (2, 3):
        in_classes(tmp_path / "loose", count=count)
        dataset = opened(shutil.make_archive(tmp_path / "pets", "zip", tmp_path / "loose"))
        assert len(dataset.index) == 3 * count
    for folder in cached_datasets():
        delete_cached(folder)
    assert not len(dataset.decode(dataset.index.digests.argsort(), 8, "crop")[1])


def test_a_bad_archive_is_refused_and_writes_nothing_outside_the_cache(tmp_path):
    with tarfile.open(tmp_path / "out.tar", "w") as tar:
        tar.add(put(tmp_path / "a.png", noise("a")), "../../escaped.png")
    with zipfile.ZipFile(tmp_path / "cut.zip", "w") as zipped:
        zipped.write(tmp_path / "a.png")
    put(tmp_path / "cut.zip", (tmp_path / "cut.zip").read_bytes()[:-30])
    for name in ("out.tar", "cut.zip"):
        with pytest.raises(InputError, match=f"Cannot unpack .*{name}"):
            read(tmp_path / name)
    assert not list(tmp_path.parent.rglob("escaped.png"))


def test_the_commands_say_what_was_used_before_training(cli, tmp_path):
    table(flat(source := tmp_path / "set") / "labels.csv", FLAT, "photo,kind")
    lines(source / "folds.txt", "a b")
    used = "labels.csv: 12 images; path from photo, label from kind"
    own = {
        "data.source": str(source),
        "data.ood": "none",
        "data.ood_val": "class:fox",
        "data.val_fraction": 0.3,
    }
    trial = cli("trial", "lorot_ood", *options(TOY | own)).err
    plan = cli(write_sweep(tmp_path / "sweep", **own), "--dry-run").err
    for output in (cli("data", source).out, trial.partition("epoch 1")[0], plan):
        assert used in " ".join(output.split()) and "folds.txt" in output
    assert (
        json.loads(cli("data", source, "--json", "--set=data.label_column=none").out)["classes"]
        == []
    )


@pytest.mark.parametrize(
    ("header", "cells"),
    [("id,site", "{n}.png,{site}"), ("id,site,label", "{n}.png,{site},0")],
    ids=["another column", "a placeholder"],
)
def test_a_test_table_without_real_labels_is_not_scored_on(tmp_path, header, cells):
    images(tmp_path, (f"{split}/{n}.png" for split in ("train", "test") for n in range(12)))
    table(tmp_path / "train.csv", ((f"{n}.png", n % 2, n % 3) for n in range(12)), "id,site,label")
    lines(tmp_path / "test.csv", header, *(cells.format(n=n, site=n % 2) for n in range(12)))
    assert counts(tmp_path, "split") == {"train": 12} and "test.csv" in told(tmp_path)


def test_one_hot_classes_may_have_the_names_of_roles(tmp_path):
    rows = [(path, *(int(n % 3 == k) for k in range(3))) for n, (path, _) in enumerate(FLAT)]
    table(flat(tmp_path) / "_classes.csv", rows, "filename,A,Y,group")
    assert counts(tmp_path, "label") == {"A": 4, "Y": 4, "group": 4}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Image Name,Tumor Class,Patient ID", "{path},{pet},{n}"),
        ('"file" "label"', '"{n}" "{path}" "{pet}"'),
        ("file\tlabel", "{n}\t{path}\t{pet}"),
        ("", "{pet} {path}"),
        ("mask_path,img_path,label", "masks/{n}.png,{path},{pet}"),
        ("id,x,y,kind", "{path},{n},{n},{pet}"),
    ],
)
def test_tables_as_other_tools_write_them(tmp_path, header, row):
    images(flat(tmp_path), (f"masks/{n}.png" for n in range(12)))
    rows = (row.format(path=path, pet=pet, n=n) for n, (path, pet) in enumerate(FLAT))
    lines(tmp_path / "license_plates.txt", header, *rows)
    assert read(tmp_path) == dict(FLAT)


@pytest.mark.parametrize(
    "names",
    [
        ("train_aug", "test"),
        ("traindata", "testdata"),
        ("Training", "PublicTest"),
        ("train", "evaluation"),
    ],
)
def test_a_test_folder_is_never_taken_for_a_domain(tmp_path, names):
    for name in names:
        in_classes(tmp_path, name + "/{label}/{n}.png")
    assert counts(tmp_path, "split") == {"train": 12, "test": 12}


def test_a_missing_split_folder_is_not_replaced_by_another(tmp_path):
    rows = in_classes(tmp_path, "train/{label}{n}.png")
    table(tmp_path / "train.csv", rows)
    table(tmp_path / "test.csv", ((path.replace("train", "test"), pet) for path, pet in rows))
    assert read(tmp_path) == dict(rows) and "test/cat0.png are not found" in told(tmp_path)


def test_bare_names_are_found_in_their_domains(tmp_path):
    rows = [(f"{n}.png", PETS[n % 3], site) for site in ("east", "west") for n in range(6)]
    images(tmp_path, (f"{site}/{name}" for name, _, site in rows))
    table(tmp_path / "a.csv", rows, "file,label,domain")
    assert read(tmp_path, "domain") == {f"{site}/{name}": (site,) for name, _, site in rows}


@pytest.mark.parametrize(
    "extra", ["pets/pets/{label}/images/{n}.png", "pets/{label}/masks/{n}.png"]
)
def test_nested_copies_and_masks_are_left_out(tmp_path, extra):
    rows = in_classes(tmp_path, "pets/{label}/images/{n}.png")
    in_classes(tmp_path, extra)
    assert read(tmp_path) == dict(rows) and "12 images are in no split or class" in told(tmp_path)


def test_side_tables_and_unrelated_files_change_nothing(tmp_path):
    rows = in_classes(tmp_path)
    table(
        tmp_path / "credits.csv",
        ((path, n % 2) for n, (path, _) in enumerate(rows[:4])),
        "file,artist",
    )
    table(tmp_path / "test_results.csv", ((path, 0.5) for path, _ in rows[:6]), "path,score")
    put(tmp_path / "budget.xls", b"damaged")
    put(tmp_path / "train.flist", b"")
    assert read(tmp_path, "label", "split") == {path: (pet, "") for path, pet in rows}
    assert all(name in told(tmp_path) for name in ("credits", "results", "budget", "flist"))


def test_an_unlabeled_folder_serves_pretraining_only(tmp_path):
    in_classes(tmp_path, "train/{label}/{n}.png")
    images(tmp_path, (f"unlabeled/{n}.png" for n in range(20)))
    settings = settings_for(tmp_path, val_fraction=0, test_fraction=0)
    assert [len(Library().splits(settings, use).train) for use in ("labels", "images")] == [12, 32]
