"""Data as people store it."""

import csv
import io
import json
import shutil
import struct
import zlib

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raysweep.data import index
from raysweep.data.library import Library
from raysweep.data.readers import tables
from raysweep.data.settings import DataSettings
from raysweep.data.survey import Survey
from raysweep.errors import InputError
from raysweep.store import Store
from tests import files
from tests.files import lines, put
from tests.support import encode, picture, run, toy, write_parquet

CLASSES = ("blue", "green", "red")


def photos(count=12, domains=("",), splits=("",), seed=0):
    """Rows of (path, JPEG, label, domain, split)."""
    rng = np.random.default_rng(seed)
    return [
        (
            "/".join(filter(None, [domain, split, label, f"{n}.jpg"])),
            encode(picture(label, rng), "JPEG"),
            label,
            domain,
            split,
        )
        for domain in domains
        for split in splits
        for n in range(count)
        for label in [CLASSES[n % 3]]
    ]


def as_folders(root, rows):
    for path, content, *_ in rows:
        put(root / path, content)
    return root


def as_lists(root, rows, base=1):
    as_folders(root / "images", rows)
    lists = {}
    for path, _, label, domain, split in rows:
        name = "_".join(filter(None, [domain, split])) or "all"
        lists[name] = lists.get(name, "") + f"{path} {CLASSES.index(label) + base}\n"
    for name, text in lists.items():
        put(root / f"{name}.txt", text)
    return root


def records(root, rows):
    """The images under names that say nothing, in another order, and a dict for each."""
    found = []
    for n, (_, content, label, domain, split) in enumerate(reversed(rows)):
        put(root / f"files/é {n}.jpg", content)
        record = {"path": f"files/é {n}.jpg", "label": label, "domain": domain, "split": split}
        found.append({key: value for key, value in record.items() if value})
    return found


def as_csv(table):
    writer = csv.DictWriter(text := io.StringIO(), table[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(table)
    return text.getvalue()


def as_manifest(root, rows):
    return put(root / "manifest.csv", as_csv(records(root, rows)))


def as_json_lines(root, rows):
    return lines(root / "metadata.jsonl", *map(json.dumps, records(root, rows))).parent


def as_workbook(root, rows):
    book, table = openpyxl.Workbook(), records(root, rows)
    for row in (["My photos"], [], list(table[0]), *(list(record.values()) for record in table)):
        book.active.append(row)
    book.create_sheet("Notes").append(["Taken in spring"])
    book.save(root / "labels.xlsx")
    return root


def as_parquet_of_paths(root, rows):
    pq.write_table(pa.Table.from_pylist(records(root, rows)), root / "metadata.parquet")
    return root


def as_one_hot(root, rows):
    table = records(root, rows)
    for record in table:
        label = record.pop("label")
        record |= {name: int(name == label) for name in CLASSES}
    return put(root / "_classes.csv", as_csv(table)).parent


def as_competition(root, rows):
    """A table for each split, of ids that start from 0 in each split's folder."""
    for split in {row[4] or "labels" for row in rows}:
        table = []
        for n, (_, content, label, domain, _) in enumerate(r for r in rows if r[4] in (split, "")):
            put(root / f"{split}_images/{n}.jpg", content)
            table.append({"id": n, "category": label} | ({"domain": domain} if domain else {}))
        put(root / f"{split}.csv", as_csv(table))
    return root


def as_subfolders(root, rows):
    """Usual spellings of the splits, and a subfolder that holds one image of a class."""
    spelled = {"train": "Training Set", "val": "valid", "test": "test_images"}
    for path, content, *_ in rows:
        path = "/".join(spelled.get(part, part) for part in path.split("/"))
        put(root / path.replace("/0.jpg", "/more/0.jpg"), content)
    return root


def as_parquet(root, rows):
    _, images, labels, domains, splits = zip(*rows, strict=True)
    write_parquet(root / "all.parquet", images, label_name=labels, domain=domains, split=splits)
    return root


def packed(write, kind):
    def as_archive(root, rows):
        write(root / "inside/my set", rows)
        return shutil.make_archive(root / "archive", kind, root / "inside")

    return as_archive


LAYOUTS = as_folders, as_lists, as_manifest, as_parquet
MORE_LAYOUTS = (
    *(as_json_lines, as_workbook, as_parquet_of_paths, as_one_hot, as_competition, as_subfolders),
    *(packed(as_folders, "zip"), packed(as_lists, "gztar"), packed(as_manifest, "zip")),
    *(packed(as_parquet, "tar"), packed(as_competition, "xztar")),
)


def survey(path):
    return Survey.of(Library().dataset(str(path)))


def split(path, **values):
    return Library().splits(DataSettings(source=str(path), size=16).changed(values))


def test_every_layout_gives_the_same_metrics(tmp_path):
    rows, results = photos(15, domains=("east", "west")), []
    for write in LAYOUTS:
        source = write(tmp_path / write.__name__, rows)
        config = toy(
            {
                "data.source": source,
                "data.target": "east",
                "data.ood": "none",
                "data.ood_val": "none",
            }
        )
        record = run(config, Library(), Store(tmp_path / f"store_{write.__name__}"))
        results.append((record.id, record.metrics, record.curves))
    assert results == results[:1] * 4


@settings(derandomize=True, deadline=None, max_examples=12)
@given(
    st.integers(6, 14),
    st.sampled_from([("",), ("a", "b"), ("site 1", "site 2", "site 10")]),
    st.sampled_from([("",), ("train", "test"), ("train", "val"), ("train", "val", "test")]),
    st.sampled_from(["none", "5"]),
)
def test_every_layout_gives_the_same_disjoint_splits(
    tmp_path_factory, count, domains, splits, limit
):
    rows = photos(count, [name.replace(" ", "") for name in domains], splits, seed=count)
    sources = [write(tmp_path_factory.mktemp("layout"), rows) for write in LAYOUTS + MORE_LAYOUTS]
    data, *others = (split(source, limit=limit) for source in sources)
    assert all(other.fingerprints() == data.fingerprints() for other in others)
    assert len({survey(source).fingerprint for source in sources}) == 1
    digests = np.concatenate([images.digests for images in data.sets().values()])
    assert len(set(digests)) == len(digests) and (limit != "none" or len(digests) == len(rows))


def test_extensions_hidden_files_and_wrappers_change_nothing(tmp_path):
    rows = photos(domains=("east", "west"))
    clean = survey(as_folders(tmp_path / "clean", rows))
    suffixes = (".JPG", ".jpeg", ".PNG", ".JpEg")
    renamed = [("wrapper/" + row[0][:-4] + suffixes[n % 4], *row[1:]) for n, row in enumerate(rows)]
    messy = as_folders(tmp_path / "messy", renamed)
    for folder in [messy, *(path for path in messy.rglob("*") if path.is_dir())]:
        for name in (
            ".DS_Store",
            "._a.jpg",
            "__MACOSX/a.jpg",
            ".ipynb_checkpoints/a.jpg",
            "Thumbs.db",
            "notes.txt",
        ):
            put(folder / name, b"junk")
    (messy / "wrapper/east/loop").symlink_to(messy)
    assert survey(messy) == clean
    assert (clean.layout, clean.counts["east"]) == (
        "domain/class/image folders",
        dict.fromkeys(CLASSES, 4),
    )


def test_classes_match_by_name_and_one_called_train_is_no_split(tmp_path):
    content = iter(row[1] for row in photos(12))
    for path in ("a/Train", "a/cafe\u0301", "a/bus", "b/train", "b/café"):
        for n in range(2):
            put(tmp_path / path / f"{n}.jpg", next(content))
    found = survey(tmp_path)
    assert (found.classes, found.splits) == (["bus", "café", "train"], {})
    assert found.counts["b"] == {"bus": 0, "café": 2, "train": 2}


def test_unreadable_files_are_all_named_or_skipped_on_record(tmp_path):
    rows = photos(10, domains=("east", "west"))
    intact, broken = as_folders(tmp_path / "intact", rows), as_folders(tmp_path / "broken", rows)
    put(broken / "east/blue/0.jpg", rows[0][1][:-40])
    put(broken / "west/red/2.jpg", b"")
    with pytest.raises(
        InputError, match=r"(?s)2 images.*0\.jpg \(.*truncated.*2\.jpg \(empty.*skip_unreadable"
    ):
        split(broken)
    data = split(broken, skip_unreadable=True, target="east")
    assert sum(map(len, data.sets().values())) == 18
    assert sum("skipped as unreadable" in note for note in data.notes) == 2
    assert any(note.startswith("test: 9 of 10 images used") for note in data.notes)
    assert survey(broken).fingerprint != survey(intact).fingerprint
    assert len(survey(broken).unreadable) == 2


def test_an_image_bomb_is_refused_without_decoding_it(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0)
    real = encode(picture("red", np.random.default_rng(0)))
    put(
        tmp_path / "bomb.png",
        real[:12] + header + struct.pack(">I", zlib.crc32(header)) + real[33:],
    )
    assert "exceeds limit" in survey(tmp_path).unreadable[0]


def test_lists_count_from_zero_or_one_and_a_missing_class_shifts_nothing(tmp_path):
    rows = [row for row in photos(splits=("train", "test")) if row[2:] != ("blue", "", "test")]
    flat = [(f"{n}.jpg", *row[1:]) for n, row in enumerate(rows)]
    for name, listed in (("folders", rows), ("flat", flat)):
        zero, one = (as_lists(tmp_path / f"{name}{base}", listed, base) for base in (0, 1))
        assert split(zero).fingerprints() == split(one).fingerprints()
        assert set(split(zero).test.labels) == {1, 2}


def test_pacs_as_published(tmp_path):
    rows = photos(9, domains=("art_painting", "sketch"))
    as_folders(tmp_path / "pacs/kfold", rows)
    for domain in ("art_painting", "sketch"):
        lines = [f"{row[0]} {CLASSES.index(row[2]) + 1}\n" for row in rows if row[3] == domain]
        for name, part in (("train", lines[:6]), ("crossval", lines[6:]), ("test", lines)):
            put(tmp_path / f"pacs/splits/{domain}_{name}_kfold.txt", "".join(part))
    data = Library(tmp_path).splits(DataSettings(source="pacs", target=("sketch",)))
    assert (data.classes, len(data.train), len(data.val), len(data.test)) == (CLASSES, 6, 3, 9)


def test_a_flat_folder_is_no_training_set_but_is_an_ood_set(tmp_path):
    flat = as_folders(
        tmp_path / "flat", [(f"{n}.jpg", row[1]) for n, row in enumerate(photos(50, seed=1))]
    )
    with pytest.raises(InputError, match=r"(?s)50 images without a class.*class/image"):
        split(flat)
    assert len(split(as_folders(tmp_path / "set", photos()), ood=str(flat)).ood["flat"]) == 50


SPREADSHEET = {
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "tabs in UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "byte-order mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows code page": lambda text: text.encode("cp1252"),
    "letter case": lambda text: (
        text.replace("path,label", "Path,LABEL")
        .replace(",train", ",Train")
        .replace("red", "Red", 1)
        .encode()
    ),
    "empty rows": lambda text: text.replace("\n", "\n,,\n\n").encode(),
    "title": lambda text: ("sep=,\nMy images, 2026\n\n" + text).encode(),
    "accents from macOS": lambda text: text.replace("é", "e\u0301").encode(),
    "stray characters": lambda text: (
        text.replace("red", "ｒｅｄ", 1)
        .replace("train", "ｔｒａｉｎ", 1)
        .replace("blue", "blue\0", 1)
        .encode()
    ),
    "backslashes": lambda text: text.replace("/", "\\").encode(),
    "spaces and empty columns": lambda text: (
        text.replace(",", " , ").replace("\n", ",,\n").encode()
    ),
}


@pytest.mark.parametrize("saved", SPREADSHEET.values(), ids=SPREADSHEET)
def test_a_manifest_from_a_spreadsheet(tmp_path, saved):
    manifest = as_manifest(tmp_path, photos(splits=("train", "test")))
    clean = survey(manifest)
    assert survey(put(manifest, saved(manifest.read_text()))) == survey(tmp_path)
    assert survey(manifest).fingerprint == clean.fingerprint
    assert clean.splits == {"test": 12, "train": 12}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2", "no column of paths"),
        ("path,label\na.jpg,big, red", "line 2: it has 3 cells under 2 headings"),
        ("path,label\na.jpg,blue\n,red", "line 3: it has no path"),
        ("path,label,split\na.jpg,red,tset", "'tset' is not train, val or test"),
        ("path,label,split\na.jpg,red,train\nb.jpg,red,", "b.jpg has no split"),
        (
            "path,label\n" + "".join(f"{n}.jpg,{n < '1'}\n" for n in "a012"),
            r"(?s)3 images cannot.*No such file",
        ),
        ("path,label\n7.jpg,red", r"such as 7.jpg are not found.*data\.images"),
        ("path,label\n", "no column of paths"),
    ],
)
def test_a_faulty_manifest_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        split(
            put(files.images(tmp_path, ["a.jpg", "b.jpg"]) / "manifest.csv", content),
            val_fraction=0,
            test_fraction=0,
        )


def test_limits(tmp_path, monkeypatch):
    manifest = as_manifest(tmp_path, photos())
    monkeypatch.setattr(index, "MOST_CLASSES", 2)
    with pytest.raises(InputError, match="3 classes; the limit is 2"):
        survey(manifest)
    monkeypatch.setattr(tables, "LARGEST_BYTES", 10)
    with pytest.raises(InputError, match="the limit is"):
        survey(manifest)


def test_a_group_is_never_on_both_sides_not_even_across_domains(tmp_path):
    rows = photos(40, domains=("east", "west"))
    as_folders(tmp_path, rows)
    groups = ["both" if n % 40 == 0 else f"patient {n // 4}" for n in range(80)]
    lines = (
        f"{row[0]},{row[2]},{row[3]},{group}\n" for row, group in zip(rows, groups, strict=True)
    )
    manifest = put(tmp_path / "list.csv", "path,label,domain,group\n" + "".join(lines))
    for target in ("none", "east"):
        sides = [
            {groups[row] for row in images.rows}
            for images in split(manifest, target=target).sets().values()
        ]
        assert len(sides) == 3 and sum(map(len, sides)) == len(set().union(*sides))


def test_given_splits_overlap_only_in_a_benchmark(tmp_path):
    as_folders(tmp_path, photos(splits=("train", "test")))
    shutil.copy(tmp_path / "train/red/2.jpg", tmp_path / "test/red/copy.jpg")
    own, public = (split(tmp_path, val_fraction=0, benchmark=flag) for flag in (None, True))
    assert own.notes == ("Copies of test images left out of training: 1",)
    assert public.notes == ("1 of 13 test images are also train images",)
    assert (len(own.train) + 1, len(own.test)) == (len(public.train), len(public.test))
    assert survey(tmp_path).duplicates == [
        [f"{tmp_path}/test/red/copy.jpg", f"{tmp_path}/train/red/2.jpg"]
    ]


def test_an_edited_file_is_noticed(tmp_path):
    before = split(as_folders(tmp_path, photos())).fingerprints()
    put(tmp_path / "red/2.jpg", photos(seed=5)[2][1])
    assert split(tmp_path).fingerprints() != before


def test_splits_and_groups_are_found_wherever_they_are_written(tmp_path):
    rows = photos(splits=("train", "test"))
    expected = split(as_parquet(tmp_path / "plain", rows)).fingerprints()
    renamed = [(f"{row[2]}/{n}.jpg", *row[1:]) for n, row in enumerate(rows)]
    for name in ("train", "test"):
        _, images, labels, *_ = zip(*(row for row in rows if row[4] == name), strict=True)
        write_parquet(tmp_path / f"partitioned/Split={name}/0.parquet", images, Label=labels)
        own = [row for row in renamed if row[4] == name]
        put(
            as_folders(tmp_path / "words", own) / f"{name}.txt",
            "".join(f"{r[0]} {r[2]}\n" for r in own),
        )
        put(as_folders(tmp_path / "bare", own) / f"{name}.txt", "".join(f"{r[0]}\n" for r in own))
    lines = "".join(f"{row[0]},{row[4]}\n" for row in renamed)
    put(as_folders(tmp_path / "meta", renamed) / "meta.csv", "path,split\n" + lines)
    for layout in ("partitioned", "words", "bare", "meta"):
        assert split(tmp_path / layout).fingerprints() == expected, layout


def test_small_classes_are_held_out_whatever_their_names(tmp_path):
    images = [row[1] for row in photos(200)]
    write_parquet(tmp_path / "all.parquet", images, label=[n % 40 for n in range(200)])
    data = split(tmp_path)
    assert all(min(part.labels) < 15 and max(part.labels) > 25 for part in (data.val, data.test))
    assert "test has no image of 20 of the 40 classes" in data.notes


def test_groups_numbered_in_each_domain_are_refused(tmp_path):
    _, images, labels, domains, _ = zip(*photos(domains=("a", "b")), strict=True)
    write_parquet(
        tmp_path / "all.parquet", images, label=labels, domain=domains, group=[*range(12)] * 2
    )
    with pytest.raises(InputError, match="put the domain in their names"):
        split(tmp_path, target="a")
