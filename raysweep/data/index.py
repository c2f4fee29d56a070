"""A dataset's table of contents: what each image is, without its pixels."""

import hashlib
from array import array
from collections import defaultdict
from dataclasses import dataclass, fields
from itertools import count
from pathlib import Path

import numpy as np

from raysweep.data.readers.base import SPLITS, Content, Reader
from raysweep.errors import InputError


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
        digests = bytearray()
        codebooks: list[dict[str, int]] = [defaultdict(count().__next__) for _ in _COLUMNS]
        codes = array("i")
        for name, content, label, domain, split, group in reader.samples():
            if split and split.lower() not in SPLITS:
                raise InputError(f"{name}: the split {split!r} is not train, val or test.")
            digests += _digest(content)
            texts = (label, domain, SPLITS.get(split.lower(), ""), group)
            codes.extend(book[text] for book, text in zip(codebooks, texts, strict=True))
        table = np.array(codes).reshape(-1, len(_COLUMNS))
        return cls(np.frombuffer(digests, "<u8"), *map(_sorted_column, codebooks, table.T))


_COLUMNS = [field.name for field in fields(Index) if field.type is Column]


def _digest(content: Content) -> bytes:
    if isinstance(content, str):
        content = Path(content).read_bytes()
    elif isinstance(content, np.ndarray):
        content = content.tobytes()
    return hashlib.sha256(content).digest()[:8]


def _sorted_column(codebook: dict[str, int], codes: np.ndarray) -> Column:
    names, ranks = np.unique(np.array(list(codebook), str), return_inverse=True)
    return Column(names, ranks[codes].astype(np.int32))
