"""What every way of storing images is reduced to."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

# An image file's bytes, its path, or uint8 pixels [H, W, 3].
Content = bytes | str | np.ndarray

# Phones' HEIC files are among them so that they are reported as unreadable, not passed over.
IMAGE_SUFFIXES = {
    *("jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "avif"),
    *("ppm", "pgm", "pbm", "pnm", "jp2", "tga", "heic", "heif"),
}


class Sample(NamedTuple):
    """One image. Empty text means that the dataset does not say."""

    name: str
    content: Content
    label: str = ""
    domain: str = ""
    split: str = ""
    group: str = ""


@dataclass(frozen=True)
class Reading:
    """How a dataset was understood, in sentences for the user."""

    layout: str
    used: Sequence[str] = ()  # what each table gave
    unused: Sequence[str] = ()  # files and images that played no part, with the reason
    # Why the classes are uncertain. Pretraining and OOD sets need none, so this is no error yet.
    doubt: str = ""


class Reader(Protocol):
    @property
    def reading(self) -> Reading: ...

    @property
    def files(self) -> Sequence[str]:
        """Every file read. While none of them changes, neither do the samples."""

    def samples(self) -> Iterator[Sample]:
        """The images, in the same order every time."""


@dataclass(frozen=True)
class Listing:
    """A reader of image files that something has already listed."""

    reading: Reading
    entries: Sequence[Sample]
    tables: Sequence[str] = ()  # the files that did the listing

    @property
    def files(self) -> Sequence[str]:
        return [*self.tables, *(entry.name for entry in self.entries)]

    def samples(self) -> Iterator[Sample]:
        return iter(self.entries)


def is_image(name: str) -> bool:
    _, dot, suffix = name.rpartition(".")
    return bool(dot) and suffix.lower() in IMAGE_SUFFIXES


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def some(names: Iterable[str], most: int = 6) -> str:
    """The first few names, for a message."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def choices(problem: str, setting: str, values: Iterable[str]) -> str:
    """A message that ends with the `--set` for each way to settle `problem`."""
    options = [f"--set {shlex.quote(f'data.{setting}={value}')}" for value in values]
    if len(options) > 12:
        options = [*options[:10], "…", options[-1]]
    return "\n  ".join([f"{problem} Choose one:", *options])
