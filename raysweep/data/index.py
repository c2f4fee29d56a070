"""A dataset's table of contents: what each image is, without its pixels."""

import hashlib
import re
import unicodedata
from array import array
from collections import defaultdict
from dataclasses import dataclass, fields
from itertools import count
from pathlib import Path

import numpy as np

from raysweep.data.parallel import in_chunks
from raysweep.data.readers.base import SPLITS, Reader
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

    def spelling(self, name: str) -> str:
        """`name` as this column spells it, if it has it."""
        return next((own for own in self.names.tolist() if _key(own) == _key(name)), name)


@dataclass(frozen=True)
class Index:
    # A hash of each image's content. Sorting by it shuffles a dataset in a way that depends on
    # neither its layout nor its file names.
    digests: np.ndarray
    label: Column
    domain: Column
    split: Column
    group: Column

    def __len__(self) -> int:
        return len(self.digests)

    def save(self, path: Path) -> None:
        arrays = {
            f"{name}.{part}": values
            for name in _COLUMNS
            for part, values in vars(getattr(self, name)).items()
        }
        partial = path.with_suffix(".partial.npz")
        np.savez(partial, digests=self.digests, **arrays)
        partial.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Index":
        with np.load(path) as saved:
            columns = (Column(saved[f"{name}.names"], saved[f"{name}.codes"]) for name in _COLUMNS)
            return cls(saved["digests"], *columns)

    @classmethod
    def build(cls, reader: Reader) -> "Index":
        """A reader's contents are all in memory or all paths. Paths are read by every core."""
        digests, paths, codes = bytearray(), [], array("i")
        codebooks: list[dict[str, int]] = [defaultdict(count().__next__) for _ in _COLUMNS]
        for name, content, label, domain, split, group in reader.samples():
            if split and split.strip().lower() not in SPLITS:
                raise InputError(f"{name}: the split {split!r} is not train, val or test.")
            if isinstance(content, str):
                paths.append(content)
            else:
                digests += _digest(content if isinstance(content, bytes) else content.tobytes())
            texts = (label, domain, SPLITS.get(split.strip().lower(), ""), group)
            codes.extend(map(dict.__getitem__, codebooks, texts))
        if len(codebooks[0]) > MOST_CLASSES:
            raise InputError(
                f"There are {len(codebooks[0]):,} classes; the limit is {MOST_CLASSES:,}."
            )
        if long := next((t for book in codebooks for t in book if len(t) > LONGEST_NAME), None):
            raise InputError(f"The name {long[:40]!r}… is over {LONGEST_NAME} characters long.")
        digests += b"".join(in_chunks(_digest_files, paths, len(paths), "Indexing"))
        table = np.array(codes).reshape(-1, len(_COLUMNS))
        return cls(np.frombuffer(digests, "<u8"), *map(_column, codebooks, table.T))


_COLUMNS = [field.name for field in fields(Index) if field.type is Column]


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:8]


def _digest_files(paths: list[str]) -> bytes:
    digests = []
    for path in paths:
        try:
            with open(path, "rb", buffering=0) as file:
                digests.append(_digest(file.read()))
        except OSError:  # decoding reports it, with all the others
            digests.append(_digest(b""))
    return b"".join(digests)


def _tidy(name: str) -> str:
    """Without control characters or stray spaces, and with accents in one form."""
    return unicodedata.normalize("NFC", re.sub(r"[\s\x00-\x1f]+", " ", name).strip())


def _key(name: str) -> str:
    """Equal for names that people read as the same. Single letters keep their case."""
    name = unicodedata.normalize("NFKC", _tidy(name))
    return name.casefold() if len(name) > 1 else name


def _column(codebook: dict[str, int], codes: np.ndarray) -> Column:
    """Each name in its most frequent spelling, sorted with numbers by value."""
    uses = dict(zip(codebook, np.bincount(codes).tolist(), strict=True))
    spellings = {_key(text): text for text in sorted(codebook, key=lambda text: (uses[text], text))}
    keys = sorted(spellings, key=lambda key: (re.sub(r"\d+", lambda n: n[0].zfill(20), key), key))
    ranks = {key: rank for rank, key in enumerate(keys)}
    names = [_tidy(spellings[key]) for key in keys]
    recoded = np.array([ranks[_key(text)] for text in codebook], np.int32)
    return Column(np.array(names, str), recoded[codes])
