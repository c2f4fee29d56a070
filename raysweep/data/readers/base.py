"""What every way of storing images is reduced to."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

# An image file's bytes, its path, or uint8 pixels [H, W, 3].
Content = bytes | str | np.ndarray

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
