"""Images in folders: `[domain/]class/image` or flat, with or without a level of splits."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from raysweep.data.readers.base import SPLITS, Listing, Sample, is_hidden
from raysweep.errors import InputError

Parts = tuple[str, ...]
Tree = dict[Parts, list[str]]  # each folder's path from the root, and its files' paths

ROLES = {0: (), 1: ("label",), 2: ("domain", "label")}
WHOLE = "full"  # VLCS keeps a second copy of its splits' images in folders of this name


def walk(root: Path) -> Tree:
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


def read_folders(images: Tree) -> Listing:
    """The usual depth decides what the folders mean. Images at any other depth get no class."""
    level = _split_level(images)
    if level is not None:
        images = {parts: files for parts, files in images.items() if _at(parts, level) != WHOLE}
    splits = {parts: "" if level is None else _at(parts, level) for parts in images}
    others = {p: tuple(name for n, name in enumerate(p) if n != level) for p in images}

    depths: Counter[int] = Counter()
    for parts, files in images.items():
        if SPLITS.get(splits[parts]) != "test" or len(set(splits.values())) == 1:
            depths[len(others[parts])] += len(files)
    depth = depths.most_common(1)[0][0]
    usual = [names for names in others.values() if len(names) == depth]
    # A level with one name throughout, such as `images`, only wraps the others.
    telling = [n for n in range(depth) if len({names[n] for names in usual}) > 1]
    roles = ROLES.get(len(telling), ())

    samples = []
    for parts, files in images.items():
        names = others[parts]
        fields = {
            role: names[n] for role, n in zip(roles, telling, strict=False) if len(names) == depth
        }
        label, domain = fields.get("label", ""), fields.get("domain", "")
        samples += [Sample(file, file, label, domain, splits[parts]) for file in files]
    layout = (
        "/".join([*roles, "image folders"]).replace("label", "class")
        if roles
        else "unlabelled images"
    )
    return Listing(layout + (", with splits" if level is not None else ""), samples)


def _at(parts: Parts, level: int) -> str:
    return parts[level].lower() if level < len(parts) else ""


def _split_level(images: Tree) -> int | None:
    """The level whose folders are all splits. One class called `train` does not make one."""
    for level in range(max(map(len, images))):
        names = {_at(parts, level) for parts in images} - {"", WHOLE}
        if names and names <= SPLITS.keys():
            return level
        if len(splits := sorted(names & SPLITS.keys())) > 1:
            raise InputError(
                f"The folders {' and '.join(splits)} look like splits, but "
                f"{min(names - SPLITS.keys())!r} beside them is not one. Move it away or rename it."
            )
    return None
