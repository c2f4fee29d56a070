"""Reading a dataset as people store it: by rules, and with an account of every file."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from raysweep.data.readers.base import Listing, Reader, Reading, Sample, is_image
from raysweep.data.readers.coco import CocoReader, is_coco
from raysweep.data.readers.discovery import candidates, chosen, read_manifests
from raysweep.data.readers.listing import list_images
from raysweep.data.readers.packed import Unpacked, archive_stem, unpack
from raysweep.data.readers.paths import Finder
from raysweep.data.readers.settings import AUTO, AUTOMATIC, NONE, ReadSettings
from raysweep.data.readers.tree import Tree
from raysweep.data.readers.unused import Unused
from raysweep.errors import InputError

EXPECTED = "class/image or domain/class/image folders, a table of paths and labels, or Parquet"


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Reading makes objects for each row and no cycles, so collecting only doubles its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def reader_for(path: Path, settings: ReadSettings = AUTOMATIC) -> Reader:
    """`path` is a folder, an archive, a table or one image."""
    if path.is_dir():
        tree = Tree.of(path)
    elif archive_stem(path.name):
        tree = Tree.of(unpack(path, settings.encoding))
        tree.unpacked.append(path)
    elif is_image(path.name):
        return Listing(Reading("unlabelled images"), [Sample(str(path), str(path))])
    else:
        alone = Tree(path.parent, others={path.name: str(path)})
        finder = Finder(path.parent, lambda: _tree_beside(path), settings.images)
        files = {path.name: path} if settings.table == AUTO else chosen(alone, settings.table)
        return _read(path, alone, files, finder, settings, asked=True)

    if not any(name.lower().endswith(".parquet") for name in tree.others):
        tree.unpack_archives(settings.encoding)
    asked = settings.table != AUTO
    files = chosen(tree, settings.table) if asked else candidates(tree)
    finder = Finder(tree.root, lambda: tree, settings.images)
    reader = _read(path, tree, files, finder, settings, asked)
    return Unpacked(reader, tree.unpacked, settings.encoding) if tree.unpacked else reader


def _read(
    source: Path,
    tree: Tree,
    files: dict[str, Path],
    finder: Finder,
    settings: ReadSettings,
    asked: bool,
) -> Reader:
    """COCO's annotations and Parquet files that hold images are whole datasets by themselves."""
    unused = Unused()
    if settings.table not in (AUTO, NONE):
        unused.add("not in data.table", *(name for name in candidates(tree) if name not in files))
    if annotations := {name: file for name, file in files.items() if is_coco(name)}:
        others = (n for n in files if n not in annotations and not n.endswith(".parquet"))
        unused.add("beside COCO annotations", *others)
        return CocoReader.of(annotations, tree, unused)
    if parquet := {name: file for name, file in files.items() if name.lower().endswith(".parquet")}:
        from raysweep.data.readers.parquet import ParquetReader, holds_images

        if whole := {name: file for name, file in parquet.items() if holds_images(file, settings)}:
            unused.add("beside Parquet files of images", *(n for n in files if n not in whole))
            return ParquetReader.of(whole, tree, settings, unused)

    manifests = read_manifests(files, tree, finder, settings, asked, unused)
    if not (manifests or tree.images):
        lines = f"{source} holds no images. Expected {EXPECTED}.", *unused.notes()
        raise InputError("\n".join(lines))
    return list_images(tree, manifests, settings, asked, unused)


def _tree_beside(table: Path) -> Tree:
    """A table's folder need not be the dataset's own, so parts of it may be closed to us."""
    with suppress(InputError):
        return Tree.of(table.parent)
    return Tree(table.parent)
