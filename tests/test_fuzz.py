"""Random trees and damaged tables give a result or an InputError, and never an invented file.

For a longer run: python -m tests.test_fuzz SECONDS
"""

import io
import itertools
import json
import os
import random
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from raysweep.errors import InputError
from tests.files import noise, opened, put, splits_of

FOLDERS = [
    *("train", "test", "val", "Train Set", "test_images", "seg_train", "seg_test", "full"),
    *("cat", "dog", "Cat", "0", "00", "images", "a b", "é", "e\u0301", "x,y", "NA", "split=test"),
    *("a#b", "[1]", "-", "\udcff", "n" * 200),
]
TABLES = ["train", "test", "val", "labels", "metadata", "photo_train", "trainval", "a#b", "[x]"]
HEADINGS = ["path", "label", "split", "domain", "group", "id", "category", "is_train", "", "2", "x"]
CELLS = [
    *("cat", "dog", "0", "1", "2", "1.0", "-1", "NA", "", " ", "train", "test", "val", "0.5"),
    *("..", ".", "/", "../../0.png", "/0.png", "\0", '"', "a\nb", "#", "猫", "²", "9" * 5000),
]
SETTINGS = {
    "table": ["none", "train.csv", "*", "*.txt", "labels.xlsx#Sheet", ",", "..", "[", "#"],
    "images": ["train", ".", "..", "nowhere", "\0"],
    "folders": ["class", "domain/class", "any/class", "class/group", "any", "domain"],
    "encoding": ["utf-8", "cp1251", "utf-16", "ascii", "hex", "idna"],
    "path_column": ["path", "1", "none", "label"],
    "label_column": ["label", "2", "none", "path"],
    "split_column": ["split", "none", "x"],
    "domain_column": ["x", "none"],
    "limit": [1, 5],
    "target": ["cat", "photo"],
    "skip_unreadable": [True],
}


def write_images(rng, root):
    levels = [rng.sample(FOLDERS, rng.randint(1, 3)) for _ in range(rng.randint(0, 2))]
    levels.insert(rng.randint(0, 3), rng.choice([["cat", "dog"], ["0", "1"], ["img"]]))
    names = []
    for parts in itertools.product(*levels):
        odd = rng.choice([parts, parts, parts, parts[:-1], (*parts, rng.choice(FOLDERS))])
        names += ["/".join([*odd, f"{n}.png"]) for n in range(rng.randint(0, 6))]
    for name in names:
        put(root / name, noise(ascii(name)))
    return names


def random_rows(rng, names):
    spell = rng.choice([str, str, os.path.basename, lambda name: name[:-4], "/gone/{}".format])
    pools = [rng.sample(CELLS[: rng.choice([3, 14, None])], 2) for _ in range(rng.randint(0, 4))]
    listed = rng.sample(names, rng.randint(0, len(names)))
    rows = [[spell(name), *map(rng.choice, pools)] for name in listed]
    header = [rng.choice(["path", "path", "id"]), *rng.choices(HEADINGS, k=len(pools))]
    if rows and rng.random() < 0.2:
        rng.choice(rows)[0] = rng.choice(CELLS)
    return header, [[cell.encode(errors="replace").decode() for cell in row] for row in rows]


def saved(rng, suffix, header, rows):
    records = [dict(zip(header, row, strict=True)) for row in rows]
    file = io.BytesIO()
    if suffix == "jsonl":
        odd = rng.choice([{}, {}, {"label": [1, 2]}, {"label": None}, {"path": {"a": 1}}])
        return "\n".join(json.dumps(record | odd) for record in records).encode()
    if suffix == "parquet":
        embedded = {"image": noise("a")} if rng.random() < 0.5 else {}
        pq.write_table(pa.Table.from_pylist([record | embedded for record in records]), file)
    elif suffix == "xlsx":
        book = openpyxl.Workbook()
        for row in [header, *rows]:
            book.active.append([cell.replace("\0", "") for cell in row])
        book.save(file)
    else:
        text = "\n".join(map(rng.choice(",;\t| ").join, rng.choice([rows, [header, *rows]])))
        return text.encode(rng.choice(["utf-8", "utf-8", "utf-16", "cp932"]), "replace")
    return file.getvalue()


def damaged(rng, content):
    start = rng.randint(0, len(content))
    stop = rng.choice([start, start + 1, start + 20, len(content)])
    return content[:start] + rng.choice([b"", b'"', b"\r", rng.randbytes(3)]) + content[stop:]


def try_one(seed, root):
    """Whether the random dataset could be trained on."""
    rng, sources = random.Random(seed), [root] * 4
    root.mkdir()
    names = write_images(rng, root)
    for _ in range(rng.randint(0, 3)):
        suffix = rng.choice(["csv", "csv", "txt", "txt", "jsonl", "xlsx", "parquet"])
        content = saved(rng, suffix, *random_rows(rng, names))
        file = root / rng.choice(["", "", "meta", "train"]) / f"{rng.choice(TABLES)}.{suffix}"
        sources.append(put(file, damaged(rng, content) if rng.random() < 0.2 else content))
    if rng.random() < 0.1:
        archive = Path(shutil.make_archive(root, "gztar", root))
        sources = [put(archive, damaged(rng, archive.read_bytes())) if seed % 2 else archive]
    keys = rng.sample(sorted(SETTINGS), rng.choice([0, 0, 1, 2]))
    source, settings = rng.choice(sources), {key: rng.choice(SETTINGS[key]) for key in keys}
    with suppress(InputError):
        reading = opened(source, **settings).reader.reading
        assert reading.layout and all(reading.unused)
        data = splits_of(source, **settings)
        parts = [own.digests for own in (data.train, data.val, data.test) if own]
        assert all(set(parts[0]).isdisjoint(other) for other in parts[1:])
        assert len(data.classes) > 1 and "" not in data.classes and min(data.train.labels) >= 0
        return True
    return False


def test_any_files_give_a_result_or_an_input_error(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSWEEP_CACHE", str(tmp_path / "cache"))
    usable = sum(try_one(seed, tmp_path / str(seed)) for seed in range(200))
    assert 20 < usable < 180


if __name__ == "__main__":
    deadline, first = time.monotonic() + float(sys.argv[1]), random.randrange(10**9)
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(first)):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["RAYSWEEP_CACHE"] = f"{folder}/cache"
            try:
                try_one(seed, Path(folder, "set"))
            except Exception as error:
                error.add_note(f"Seed {seed}")
                raise
    print(f"{seed - first + 1:,} datasets gave no other error.")
