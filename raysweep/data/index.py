"""A dataset's table of contents: what each image is, without its pixels."""

import hashlib
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import count

import numpy as np

from raysweep.data.cache import Arrays
from raysweep.data.parallel import in_chunks
from raysweep.data.readers.base import Content, Reader
from raysweep.data.spelling import name_key, tidy, value_key
from raysweep.errors import InputError

MOST_CLASSES = 100_000
LONGEST_NAME = 500


@dataclass(frozen=True)
class Column:
    """Text for each image, as codes into sorted names."""

    names: np.ndarray
    codes: np.ndarray

    def among(self, *names: str) -> np.ndarray:
        """A mask of the images whose text is one of `names`."""
        return np.isin(self.names, names)[self.codes]

    def present(self, rows: np.ndarray | slice = slice(None)) -> list[str]:
        return self.names[np.unique(self.codes[rows])].tolist()

    def has(self, name: str) -> bool:
        return self.spelling(name) in self.names

    def spelling(self, name: str) -> str:
        """`name` as this column spells it, if it has it."""
        names = self.names.tolist()
        alike = (own for key in (name_key, value_key) for own in names if key(own) == key(name))
        return next(alike, name)

    def rejoined(self, items: Sequence[str], prefix: str = "") -> list[str]:
        """`items` from text that was cut at commas, with this column's own names made whole."""
        whole = {
            _parts(prefix + name): prefix + name for name in self.names.tolist() if "," in name
        }
        joined, start = [], 0
        while start < len(items):
            for stop in range(len(items), start, -1):
                name = whole.get(_parts(",".join(items[start:stop])))
                if name:
                    break
            joined.append(name or items[start])
            start = stop
        return joined


@dataclass(frozen=True)
class Index:
    # A hash of each image's content. Sorting by it shuffles a dataset in a way that depends on
    # neither its layout nor its file names.
    digests: np.ndarray
    copies: np.ndarray  # a number for each image that its known copies share
    label: Column
    domain: Column
    split: Column
    group: Column

    def __len__(self) -> int:
        return len(self.digests)

    def arrays(self) -> Arrays:
        return {"digests": self.digests} | {
            f"{name}.{part}": values
            for name in _COLUMNS
            for part, values in vars(getattr(self, name)).items()
        }

    @classmethod
    def of(cls, arrays: Arrays) -> "Index":
        columns = (Column(arrays[f"{name}.names"], arrays[f"{name}.codes"]) for name in _COLUMNS)
        return cls(arrays["digests"], arrays["digests"], *columns)

    @classmethod
    def build(cls, reader: Reader) -> "Index":
        """A reader's contents are all in memory or all paths. Paths are read by every core."""
        digests, paths, codes = array("Q"), [], array("i")
        codebooks: list[dict[str, int]] = [defaultdict(count().__next__) for _ in _COLUMNS]
        for _, content, *texts in reader.samples():
            if isinstance(content, str):
                paths.append(content)
            else:
                digests.append(content_digest(content))
            codes.extend(map(dict.__getitem__, codebooks, texts))
        if len(codebooks[0]) > MOST_CLASSES:
            raise InputError(
                f"There are {len(codebooks[0]):,} classes; the limit is {MOST_CLASSES:,}."
            )
        if long := next((t for book in codebooks for t in book if len(t) > LONGEST_NAME), None):
            raise InputError(f"The name {long[:40]!r}… is over {LONGEST_NAME} characters long.")
        for chunk in in_chunks(_content_digests, paths, len(paths), "Indexing"):
            digests.extend(chunk)
        table = np.array(codes).reshape(-1, len(_COLUMNS))
        hashes = np.array(digests, "<u8")
        # A table may spell one number in several ways, but folders `0` and `00` are two.
        key = value_key if reader.reading.used else name_key
        return cls(hashes, hashes, *map(partial(_column, key), codebooks, table.T))


_COLUMNS = [field.name for field in fields(Index) if field.type is Column]


def loaded(content: Content) -> bytes | np.ndarray:
    if not isinstance(content, str):
        return content
    with open(content, "rb", buffering=0) as file:
        return file.read()


def content_digest(content: Content) -> int:
    try:
        data = loaded(content)
    except OSError:  # decoding reports it, with all the others
        data = b""
    hashed = hashlib.sha256(data if isinstance(data, bytes) else data.tobytes())
    return int.from_bytes(hashed.digest()[:8], "little")


EMPTY = content_digest(b"")


def _content_digests(paths: list[str]) -> list[int]:
    return [content_digest(path) for path in paths]


def _parts(name: str) -> tuple[str, ...]:
    return tuple(filter(None, map(name_key, name.split(","))))


def _column(key_of: Callable[[str], str], codebook: dict[str, int], codes: np.ndarray) -> Column:
    """Each name in its most frequent spelling, sorted with numbers by value."""
    uses = dict(zip(codebook, np.bincount(codes).tolist(), strict=True))
    spellings = {
        key_of(text): text for text in sorted(codebook, key=lambda text: (uses[text], text))
    }
    keys = sorted(spellings, key=lambda key: (re.sub(r"\d+", lambda n: n[0].zfill(20), key), key))
    ranks = {key: rank for rank, key in enumerate(keys)}
    names = [tidy(spellings[key]) for key in keys]
    recoded = np.array([ranks[key_of(text)] for text in codebook], np.int32)
    return Column(np.array(names, str), recoded[codes])
