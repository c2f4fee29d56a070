"""What every way of storing images is reduced to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple, Protocol

import numpy as np

# An image file's bytes, its path, or uint8 pixels [H, W, 3].
Content = bytes | str | np.ndarray

# Phones' HEIC files are among them so that they are reported as unreadable, not passed over.
IMAGE_SUFFIXES = {
    *("jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "avif"),
    *("ppm", "pgm", "pbm", "pnm", "jp2", "tga", "heic", "heif"),
}

SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "crossval": "val",
    "test": "test",
    "testing": "test",
}


class Sample(NamedTuple):
    """One image. Empty text means that the dataset does not say."""

    name: str
    content: Content
    label: str = ""
    domain: str = ""
    split: str = ""
    group: str = ""


class Reader(Protocol):
    @property
    def layout(self) -> str:
        """How the data is arranged, in words."""

    @property
    def files(self) -> Sequence[str]:
        """Every file read. While none of them changes, neither do the samples."""

    def samples(self) -> Iterator[Sample]:
        """The images, in the same order every time."""


@dataclass(frozen=True)
class Listing:
    """A reader of image files that something has already listed."""

    layout: str
    entries: Sequence[Sample]
    lists: Sequence[str] = ()  # the files that did the listing

    @property
    def files(self) -> Sequence[str]:
        return [*self.lists, *(entry.name for entry in self.entries)]

    def samples(self) -> Iterator[Sample]:
        return iter(self.entries)


def is_image(name: str) -> bool:
    return name.rpartition(".")[2].lower() in IMAGE_SUFFIXES


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def split_in_name(path: PurePath) -> str:
    """The split in `test.csv`, `photo_test_kfold.txt` or `test-00000-of-00002.parquet`."""
    return next((word for word in re.split(r"[^a-z]+", path.stem.lower()) if word in SPLITS), "")
