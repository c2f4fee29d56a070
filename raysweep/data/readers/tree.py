"""The files under a dataset's folder, with its archives seen as folders."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from raysweep.data.readers.base import is_hidden, is_image
from raysweep.data.readers.packed import archive_stem, unpack
from raysweep.errors import InputError

Parts = tuple[str, ...]  # a folder's path from the root
Files = dict[Parts, list[str]]  # the paths of each folder's files

FEW_IMAGES = 10  # as in a read-me. Beside so few, the archives hold the dataset
DEEPEST_ARCHIVE = 3


@dataclass
class Tree:
    root: Path
    images: Files = field(default_factory=dict)
    others: dict[str, str] = field(default_factory=dict)  # by their paths from the root
    parts: dict[str, Parts] = field(default_factory=dict)  # of each folder on disk
    unpacked: list[Path] = field(default_factory=list)

    @classmethod
    def of(cls, folder: Path) -> "Tree":
        tree = cls(folder)
        tree._add(folder, ())
        return tree

    def unpack_archives(self, encoding: str) -> None:
        """Unless the images are there without them."""
        for _ in range(DEEPEST_ARCHIVE):
            if sum(map(len, self.images.values())) >= FEW_IMAGES:
                return
            for name in [name for name in self.others if archive_stem(name)]:
                self.unpacked.append(archive := Path(self.others.pop(name)))
                self._add(unpack(archive, encoding), tuple(archive_stem(name).split("/")))

    def _add(self, folder: Path, above: Parts) -> None:
        for inside, files in walk(folder).items():
            parts = (*above, *inside)
            self.parts[os.path.join(folder, *inside)] = parts
            images = list(filter(is_image, files))
            if images:
                self.images.setdefault(parts, []).extend(images)
            if len(images) < len(files):
                for file in (file for file in files if not is_image(file)):
                    self.others["/".join([*parts, os.path.basename(file)])] = file


def walk(root: Path) -> Files:
    def visit(
        folder: str, parts: Parts, above: frozenset[int]
    ) -> Iterator[tuple[Parts, list[str]]]:
        if (inode := os.stat(folder).st_ino) in above:
            return  # a link back to a folder that holds it
        with os.scandir(folder) as found:
            entries = [entry for entry in found if not is_hidden(entry.name)]
        yield parts, sorted(entry.path for entry in entries if not entry.is_dir())
        for name, path in sorted((entry.name, entry.path) for entry in entries if entry.is_dir()):
            yield from visit(path, (*parts, name), above | {inode})

    try:
        return dict(visit(str(root), (), frozenset()))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
