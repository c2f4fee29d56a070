"""Finding the images that a table names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from raysweep.data.readers.base import choices, is_hidden, is_image
from raysweep.data.readers.names import only_split_in, split_in
from raysweep.data.readers.settings import AUTO
from raysweep.data.readers.tree import Tree
from raysweep.errors import Ambiguous, InputError

PROBES = 20
LEVELS_ABOVE = 3  # OpenOOD keeps its lists two folders away from its images
MOST_SIBLINGS = 100


class Finder:
    """Names may lack their suffix, and differ from the files' in case, accents and slashes."""

    def __init__(self, root: Path, scan: Callable[[], Tree], images: str) -> None:
        self.root, self._scan, self._given = str(root), cache(scan), ""
        if images != AUTO:
            self._given = os.path.normpath(root / os.path.expanduser(images))
            if not os.path.isdir(self._given):
                raise InputError(f"data.images={images}: there is no folder {self._given}.")
        self._loose_folders = cache(_folders_by_loose_name)
        self._folder, self._files = cache(self._stored_folder), cache(_files_in)
        self._loose_files, self._above = cache(self._by_loose_name), cache(self._folders_above)

    def names_image(self, beside: str, name: str, whole: bool = False) -> bool:
        """Whether a cell of a table in `beside` leads to a file, `whole` or at least its end."""
        tails = _tails(name.replace("\\", "/"))
        return any(self._starts(tail, beside) for tail in (tails[:1] if whole else tails))

    def holds_all(self, beside: str, names: Sequence[str]) -> bool:
        return all(self._starts(name, beside) for name in names)

    def find(
        self, table: str, beside: str, names: Sequence[str], split: str
    ) -> tuple[str, list[str]]:
        """The folder that `names` start from, and their paths."""
        names = [name.replace("\\", "/") for name in names]
        # Paths from another machine match once their first folders are dropped.
        first, last = min(names), max(names)
        for cut in (len(first) - len(tail) for tail in _tails(first)):
            if first[:cut] != last[:cut]:
                break
            tails = [name[cut:] for name in names] if cut else names
            starts = [self._starts(name, beside) for name in probes_of(tails)]
            if bases := list(dict.fromkeys(base for own in starts for base in own)):
                base = self._best(table, bases, tails, beside, split)
                return base, [self._stored(base, n) or self._elsewhere(base, n) for n in tails]
        return beside, [self._elsewhere(beside, name) for name in names]

    def shown(self, folder: str) -> str:
        """As the user would write it for `data.images`."""
        relative = os.path.relpath(folder, self.root)
        return folder if relative.startswith("../" * (LEVELS_ABOVE + 1)) else relative

    def _starts(self, name: str, beside: str) -> list[str]:
        """The folders from which `name` leads to a file, as near to the table as any are."""
        if not name or "\0" in name:
            return []
        for bases in self._places_to_look(name, beside):
            if found := [base for base in dict.fromkeys(bases) if self._stored(base, name)]:
                return found
        return []

    def _places_to_look(self, name: str, beside: str) -> Iterator[Sequence[str]]:
        if self._given:
            yield [self._given]
        else:
            yield [beside]
        if os.path.isabs(name):
            return
        folder, _, file = os.path.normpath(name).rpartition("/")
        inside = self._above(folder) if folder else self._holders.get(_loose(file), [])
        if self._given:
            yield [base for base in inside if base.startswith(self._given + "/")]
            return
        yield inside
        # The folders around may be other datasets, so only lists kept apart from images look there.
        is_apart = folder and not self._scan().images
        yield self._around if is_apart else [os.path.dirname(self.root)]

    def _best(
        self, table: str, bases: list[str], names: Sequence[str], beside: str, split: str
    ) -> str:
        """Splits often number their files alike, so the first folder that has a name won't do."""
        if len(bases) > 1 and split:
            # Without a folder of their own, validation images are among the training images.
            for wanted in (split, "train") if split == "val" else (split,):
                if own := [base for base in bases if self._split_of(base) == wanted]:
                    bases = own
                    break
        for tried in (probes_of(names), names):
            if len(bases) == 1:
                return bases[0]
            found = {base: {n for n in tried if self._stored(base, n)} for base in bases}
            most = max(map(len, found.values()))
            bases = [base for base in bases if len(found[base]) == most]
        rivals = [base for base in bases if found[base] & found[bases[0]]]
        namesake = os.path.join(self.root, os.path.splitext(table)[0])
        for usual in (beside, self.root, namesake, os.path.join(self.root, "images")):
            if usual in rivals:
                return usual
        if len(rivals) > 1:
            problem = f"The images that {table} names are in several folders."
            raise Ambiguous(choices(problem, "images", map(self.shown, rivals)))
        return bases[0]

    def _elsewhere(self, base: str, name: str) -> str:
        """One table's images may be spread over folders. Decoding reports one that is missing."""
        if not os.path.isabs(name) and "\0" not in name:
            split = self._split_of(base)
            starts = [own for own in self._starts(name, base) if self._split_of(own) == split]
            if len(starts) == 1:
                return self._stored(starts[0], name)
        return os.path.normpath(os.path.join(base, name.replace("\0", "")))

    def _split_of(self, folder: str) -> str:
        return next(filter(None, map(split_in, self._scan().parts.get(folder, ()))), "")

    def _folders_above(self, inside: str) -> list[str]:
        """The dataset's folders that hold the folder `inside`."""
        ending, depth = "/" + _loose(inside), inside.count("/") + 1
        namesakes = self._folders_by_name.get(ending.rpartition("/")[2], [])
        return [own.rsplit("/", depth)[0] for own in namesakes if _loose(own).endswith(ending)]

    @cached_property
    def _folders_by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for folder in self._scan().parts:
            found[_loose(os.path.basename(folder))].append(folder)
        return found

    @cached_property
    def _holders(self) -> dict[str, list[str]]:
        """The folders that hold each image name, with and without its suffix."""
        found = defaultdict(list)
        for files in self._scan().images.values():
            for path in files:
                folder, _, name = path.rpartition("/")
                found[name := _loose(name)].append(folder)
                found[name.rpartition(".")[0]].append(folder)
        return found

    @cached_property
    def _around(self) -> list[str]:
        above = [self.root, *map(str, Path(self.root).parents[:LEVELS_ABOVE])]
        around = (own for top in above for own in (top, *_folders_in(top)))
        return list(dict.fromkeys(map(os.path.realpath, around)))

    def _stored(self, base: str, name: str) -> str:
        """The path of the file that `name` means, or nothing."""
        inside, slash, file = name.rpartition("/")
        if not (folder := self._folder(base, inside + slash)):
            return ""
        if file not in self._files(folder):
            file = self._loose_files(folder).get(_loose(file), "")
        return f"{folder}/{file}" if file else ""

    def _stored_folder(self, base: str, inside: str) -> str:
        folder = os.path.normpath(os.path.join(base, inside))
        if os.path.isdir(folder):
            return folder
        above, name = os.path.split(folder)
        if not (inside and name and above.startswith(base)):
            return ""
        above = self._folder(base, above[len(base) + 1 :])
        return self._loose_folders(above).get(_loose(name), "") if above else ""

    def _by_loose_name(self, folder: str) -> dict[str, str]:
        images = sorted(filter(is_image, self._files(folder)), reverse=True)
        by_name = {_loose(file): file for file in images}
        return {name.rpartition(".")[0]: file for name, file in by_name.items()} | by_name


def probes_of(names: Sequence[str]) -> Sequence[str]:
    return names[:: max(1, len(names) // PROBES)]


def _tails(name: str) -> list[str]:
    """`name`, then without its first folder, and so on. A split stays, or it could be another's."""
    tails = [name]
    while "/" in name:
        first, _, name = name.partition("/")
        if only_split_in(first):
            break
        tails.append(name)
    return tails


def _loose(name: str) -> str:
    """macOS writes an accent apart from its letter, and Windows ignores case."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).lower()


def _files_in(folder: str) -> set[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return {entry.name for entry in entries if not entry.is_dir()}
    return set()


def _folders_by_loose_name(folder: str) -> dict[str, str]:
    return {_loose(os.path.basename(own)): own for own in _folders_in(folder, most=None)}


def _folders_in(folder: str, most: int | None = MOST_SIBLINGS) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return sorted(e.path for e in entries if e.is_dir() and not is_hidden(e.name))[:most]
    return []
