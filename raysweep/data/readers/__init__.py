"""Readers, one for each way that people store images."""

from pathlib import Path

from raysweep.data.readers.base import Reader, is_image
from raysweep.data.readers.coco import CocoReader
from raysweep.data.readers.folders import read_folders, walk
from raysweep.data.readers.lists import is_list, read_lists
from raysweep.data.readers.manifest import is_manifest, read_manifests
from raysweep.errors import InputError

EXPECTED = (
    "class/image or domain/class/image folders, Parquet, a CSV manifest or `path label` lists"
)


def reader_for(path: Path) -> Reader:
    """Annotations, Parquet, manifests and lists go before folders, since they say more."""
    if lists := sorted(
        [*path.glob("instances_*.json"), *path.glob("annotations/instances_*.json")]
    ):
        return CocoReader(path, lists)
    tree = walk(path) if path.is_dir() else {(): [str(path)]}
    # Where a list's relative paths may start, besides its own folder.
    root = path if path.is_dir() else path.parent
    folders = [
        root,
        *(entry for entry in sorted(root.iterdir())[:100] if entry.is_dir()),
        root.parent,
    ]
    images = {
        parts: found for parts, files in tree.items() if (found := [*filter(is_image, files)])
    }

    def ending(*suffixes: str, depth: int) -> list[Path]:
        near = (file for parts, files in tree.items() if len(parts) <= depth for file in files)
        return [Path(file) for file in near if file.lower().endswith(suffixes)]

    if files := ending(".parquet", depth=3):
        from raysweep.data.readers.parquet import ParquetReader

        return ParquetReader([str(file) for file in files])
    if files := [f for f in ending(".csv", ".tsv", depth=0) if not images or is_manifest(f)]:
        return read_manifests(files, folders)
    # Text files among the images are captions or boxes, not lists.
    tree = {parts: files for parts, files in tree.items() if not parts or parts not in images}
    if files := [file for file in ending(".txt", depth=1) if is_list(file)]:
        return read_lists(files, folders)
    if images:
        return read_folders(images)
    if path.suffix.lower() == ".txt":  # what spreadsheets call a file with tabs
        return read_manifests([path], folders)
    raise InputError(f"{path} holds no images. Expected {EXPECTED}.")
