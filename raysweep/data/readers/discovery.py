"""Which of a dataset's files are its tables. Every other that could be one is reported."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from raysweep.data.readers.base import IMAGE_SUFFIXES, is_image
from raysweep.data.readers.columns import heading_for, plain
from raysweep.data.readers.manifest import Manifest, read_manifest, split_of_file, stem_of
from raysweep.data.readers.names import suggests_labels
from raysweep.data.readers.packed import archive_stem
from raysweep.data.readers.paths import Finder, probes_of
from raysweep.data.readers.settings import AUTO, NONE, ReadSettings
from raysweep.data.readers.side_tables import holds_predictions, without_false_labels
from raysweep.data.readers.tables import TABLE_SUFFIXES, TOP_CHARACTERS, Table, read_tables
from raysweep.data.readers.tree import Tree
from raysweep.data.readers.unused import Unused
from raysweep.errors import InputError, unknown

UNREAD_SUFFIXES = (
    *(".json", ".xml", ".yaml", ".yml", ".mat", ".npy", ".npz", ".pkl", ".pickle"),
    *(".h5", ".hdf5", ".arrow", ".feather", ".sqlite", ".gz", ".7z", ".rar"),
)
CODE_SUFFIXES = (".py", ".sh", ".ipynb", ".md", ".pdf", ".log")
PROSE = re.compile(r"(read.?me|licen[cs]e|copying|citation|changelog|notes?)(\..*)?", re.IGNORECASE)
MOST_ALIKE = 100  # more files of one kind at one depth are boxes or captions, and are not opened
IMAGE_NAME = re.compile(rf"\.({'|'.join(sorted(IMAGE_SUFFIXES))})\b".encode(), re.IGNORECASE)


def candidates(tree: Tree) -> dict[str, Path]:
    """Every file that could hold labels or splits."""
    return {name: Path(file) for name, file in tree.others.items() if _is_candidate(name)}


def _is_candidate(name: str) -> bool:
    if name.lower().endswith(CODE_SUFFIXES) or PROSE.fullmatch(stem_of(name)):
        return False
    has_suffix = name.lower().endswith((*TABLE_SUFFIXES, *UNREAD_SUFFIXES))
    return has_suffix or bool(archive_stem(name)) or suggests_labels(name)


def chosen(tree: Tree, setting: str) -> dict[str, Path]:
    """The files that `data.table` names, by their paths or the ends of them."""
    if setting == NONE:
        return {}
    found: dict[str, Path] = {}
    for pattern in [setting] if setting in tree.others else setting.split(","):
        pattern = pattern.strip()
        if pattern not in tree.others:
            pattern = pattern.partition("#")[0]
        exact = [name for name in tree.others if name == pattern or fnmatchcase(name, pattern)]
        names = exact or [name for name in tree.others if fnmatchcase(name, f"*/{pattern}")]
        if names:
            found |= {name: Path(tree.others[name]) for name in names}
        elif (outside := tree.root / os.path.expanduser(pattern)).is_file():
            found[outside.name] = outside.resolve()
        else:
            raise unknown(f"file of {tree.root} in data.table,", pattern, candidates(tree))
    return found


def read_manifests(
    files: Mapping[str, Path],
    tree: Tree,
    finder: Finder,
    settings: ReadSettings,
    asked: bool,
    unused: Unused,
) -> list[Manifest]:
    """Those of `files` that list images. If they were `asked` for, each of them must."""
    if not asked:
        files = _worth_opening(files, tree, unused)
    tables = []
    for name, file in files.items():
        try:
            own = read_tables(name, file, settings.encoding, finder)
        except InputError as error:
            if asked or _looks_like_table(name, file):
                raise
            unused.add(" ".join(str(error).replace(str(file), "it").split()), name)
            continue
        tables += [
            table for table in own if f"{name}#" not in settings.table or _is_named(table, settings)
        ]
        if not own:
            _names_no_image(name, None, finder, asked, unused)

    manifests = []
    for table in tables:
        if not asked and holds_predictions(table):
            unused.add("predictions, not labels", table.name)
        elif manifest := read_manifest(table, finder, _for_table(table, tables, settings)):
            manifests.append(manifest)
        else:
            _names_no_image(table.name, table, finder, asked, unused)
    if asked:
        return manifests
    return without_false_labels(manifests, sum(map(len, tree.images.values())), unused)


def _is_named(table: Table, settings: ReadSettings) -> bool:
    return table.name in map(str.strip, settings.table.split(","))


def _worth_opening(files: Mapping[str, Path], tree: Tree, unused: Unused) -> dict[str, Path]:
    tables = {name: file for name, file in files.items() if name.lower().endswith(TABLE_SUFFIXES)}
    unused.add("an archive beside unpacked images", *filter(archive_stem, files))
    others = (name for name in files if name not in tables and not archive_stem(name))
    unused.add("not a table, unless data.table names it", *others)
    per_image = set()
    if len(tables) > 10:
        stems = {stem_of_path(path) for paths in tree.images.values() for path in paths}
        per_image = {
            n for n in tables if stem_of_path(n) in stems and not split_of_file(Path(n).name)
        }
    kinds = Counter(_kind(name) for name in tables if name not in per_image)
    per_image |= {name for name in tables if kinds[_kind(name)] > MOST_ALIKE}
    unused.add("one for each image or class", *(name for name in tables if name in per_image))
    return {name: file for name, file in tables.items() if name not in per_image}


def stem_of_path(path: str) -> str:
    return path.rpartition("/")[2].rpartition(".")[0]


def _kind(name: str) -> tuple[str, int]:
    return name.rpartition(".")[2], name.count("/")


def _looks_like_table(name: str, file: Path) -> bool:
    """Other files, such as a log or a budget, must not stop a dataset from being read."""
    if suggests_labels(name):
        return True
    try:
        with file.open("rb") as stream:
            return bool(IMAGE_NAME.search(stream.read(TOP_CHARACTERS)))
    except OSError:
        return False


def _for_table(table: Table, tables: Iterable[Table], settings: ReadSettings) -> ReadSettings:
    """A column that the settings name need only be in some tables: `test.csv` may lack labels."""

    def has(own: Table, role: str) -> bool:
        return plain(settings.column(role)) in map(plain, own.columns)

    lacking = {
        f"{role}_column": NONE
        for role in ("path", "label", "domain", "split", "group")
        if settings.column(role) != AUTO
        and not has(table, role)
        and any(has(other, role) for other in tables)
    }
    return replace(settings, **lacking)


def _names_no_image(
    name: str, table: Table | None, finder: Finder, asked: bool, unused: Unused
) -> None:
    """Report a table that leads to no image, or refuse it if it was asked for."""
    columns = table.columns if table else {}
    cells = [cell for values in columns.values() for cell in probes_of(values)]
    known = heading_for("path", name, columns, ReadSettings())
    example = next(filter(is_image, cells), "") or next(iter(columns.get(known, ())), "")
    reason = "no column of paths to the images"
    if example:
        reason = f"images such as {example[:80]} are not found; --set data.images=FOLDER says where"
    if asked and "#" not in name:
        raise InputError(f"Cannot use {Path(finder.root, name)}: {reason}.")
    unused.add(reason, name)
