"""Text files of `path label` lines, as PACS and OpenOOD publish their splits."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from raysweep.data.readers.base import IMAGE_SUFFIXES, SPLITS, Listing, Sample, split_in_name
from raysweep.data.readers.text import read_text, resolve
from raysweep.errors import InputError

LINE = re.compile(rf"(.+\.(?:{'|'.join(sorted(IMAGE_SUFFIXES))}))(?:\s+(.+))?", re.IGNORECASE)


def is_list(file: Path) -> bool:
    """Bare paths count only under a split's name, and then their folders are their classes."""
    matches = (LINE.fullmatch(line.strip()) for line in read_text(file).splitlines()[:20])
    return any(match and (match[2] or split_in_name(file)) for match in matches)


def read_lists(files: Sequence[Path], folders: Sequence[Path]) -> Listing:
    """A file's name gives its split and, with what remains of it, its domain."""
    listed = {file: _read(file, folders) for file in files}
    domains = {file: _domain_in_name(file) for file in files}
    if len(set(domains.values())) == 1:
        domains = dict.fromkeys(files, "")
    layout = "path label lists"

    # PACS's test lists are whole domains: its train and crossval lists together.
    for file in [file for file in files if split_in_name(file) == "test"]:
        siblings = [other for other in listed if other != file and domains[other] == domains[file]]
        if {path for other in siblings for path in listed[other]} == set(listed[file]):
            del listed[file]

    # Folder names make better class names than numbers, where each number has one folder.
    pairs = [{(n, _folder(path)) for path, n in labels.items()} for labels in listed.values()]
    named = all(len(own) == len(dict(own)) == len({name for _, name in own}) for own in pairs)
    texts = {label for own in pairs for label, _ in own}
    numbers = {int(text) for text in texts if text.isdecimal()}
    named = named and len({name for own in pairs for _, name in own}) <= len(numbers)
    if numbers:
        layout += f", labels counted from {1 if min(numbers) > 0 else 0}"

    samples = [
        Sample(
            path,
            path,
            "" if n == "-1" else _folder(path) if named or not n else n,
            domains[file],
            split,
        )
        for file, labels in listed.items()
        for split in [split_in_name(file)]
        for path, n in labels.items()
    ]
    return Listing(layout, samples, [str(file) for file in files])


def _read(file: Path, folders: Sequence[Path]) -> dict[str, str]:
    names, labels = [], []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if match := LINE.fullmatch(line := line.strip()):
            names.append(match[1])
            labels.append(match[2] or "")
        elif line and not line.startswith("#"):
            raise InputError(f"{file}, line {number}: expected `path label`, not {line[:80]!r}.")
    return dict(zip(resolve(names, file, folders), labels, strict=True))


def _domain_in_name(file: Path) -> str:
    words = re.split(r"[_\-. ]+", file.stem)
    return "_".join(word for word in words if word.lower() not in (*SPLITS, "kfold"))


def _folder(path: str) -> str:
    return path.rsplit(os.sep, 2)[-2]
