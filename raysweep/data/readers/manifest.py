"""CSV manifests: a path and a label for each image, and perhaps its domain, split and group."""

import csv
import io
import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from raysweep.data.readers.base import Listing, Sample, split_in_name
from raysweep.data.readers.text import read_text, resolve
from raysweep.errors import InputError

HEADINGS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image"),
    "label": ("label", "class", "labelname", "classname"),
    "domain": ("domain",),
    "split": ("split",),
    "group": ("group",),
}
ROWS_ABOVE_HEADER = 30


def is_manifest(file: Path) -> bool:
    return len(_header(read_text(file))[2]) > 1


def read_manifests(files: Sequence[Path], folders: Sequence[Path]) -> Listing:
    samples = [sample for file in files for sample in _read(file, folders)]
    return Listing("CSV manifest", samples, [str(file) for file in files])


def _read(file: Path, folders: Sequence[Path]) -> list[Sample]:
    text = read_text(file)
    separator, above, columns = _header(text)
    if not columns:
        raise InputError(
            f"{file} has no `path` column. Its header should be: path,label "
            "and optionally domain, split and group."
        )
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    records = []
    try:
        header = next(islice(rows, above, None))
        for row in rows:
            if not any(cells := [cell.strip() for cell in row]) or row == header:
                continue
            record = {role: cells[n] if n < len(cells) else "" for role, n in columns.items()}
            if any(cells[len(header) :]):
                raise csv.Error(f"it has {len(cells)} cells under {len(header)} headings")
            for role in ("path", "domain"):
                if record.get(role) == "":
                    raise csv.Error(f"it has no {role}")
            records.append(record)
    except csv.Error as error:
        raise InputError(f"{file}, line {rows.line_num}: {error}.") from None
    paths = resolve([record.pop("path") for record in records], file, folders)
    defaults = {"split": split_in_name(file)}
    if "label" not in columns:  # the images' folders are their classes, if there are several
        parents = [os.path.basename(os.path.dirname(path)) for path in paths]
        if len(set(parents)) > 1:
            records = [
                record | {"label": name} for record, name in zip(records, parents, strict=True)
            ]
    return [
        Sample(path, path, **defaults | record) for path, record in zip(paths, records, strict=True)
    ]


def _header(text: str) -> tuple[str, int, dict[str, int]]:
    """The separator, the number of rows above the header, and each known column's position."""
    found: list[tuple[str, int, dict[str, int]]] = [(",", 0, {})]
    for separator in ",;\t|":
        rows = csv.reader(io.StringIO(text[:20_000], newline=""), delimiter=separator)
        for above, row in enumerate(islice(rows, ROWS_ABOVE_HEADER)):
            cells = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
            columns = {
                role: cells.index(name)
                for role, names in HEADINGS.items()
                for name in reversed(names)
                if name in cells
            }
            if "path" in columns:
                found.append((separator, above, columns))
    return max(found, key=lambda header: len(header[2]))
