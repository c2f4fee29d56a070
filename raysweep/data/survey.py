"""What a dataset holds, and what is wrong with it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from raysweep.data.catalog import is_benchmark
from raysweep.data.dataset import Dataset
from raysweep.data.sampling import canonical
from raysweep.hashing import digest


@dataclass(frozen=True)
class Survey:
    layout: str
    used: list[str]  # what each table gave
    unused: list[str]  # files and images that play no part
    images: int
    fingerprint: str
    classes: list[str]
    domains: list[str]
    splits: dict[str, int]
    counts: dict[str, dict[str, int]]  # by domain, then class; "" where the dataset names none
    unreadable: list[str]
    duplicates: list[list[str]]  # copies of one image in different splits or domains

    @classmethod
    def of(cls, dataset: Dataset) -> "Survey":
        index, reading = dataset.index, dataset.reader.reading
        _, bad = dataset.thumbnails(np.arange(len(index)))
        readable = np.ones(len(index), bool)
        readable[bad] = False
        rows = canonical(index, readable)
        columns = index.label, index.domain, index.split, index.group
        labels, domains, splits, _ = (
            column.names[column.codes[rows]].tolist() for column in columns
        )
        cells = Counter(zip(domains, labels, strict=True))
        classes = index.label.present(rows)
        return cls(
            layout=reading.layout,
            used=list(reading.used),
            unused=list(reading.unused),
            images=len(rows),
            fingerprint=digest(
                index.digests[rows].tobytes(),
                [(column.present(rows), column.codes[rows].tobytes()) for column in columns],
            ),
            classes=[name for name in classes if name],
            domains=[name for name in index.domain.present(rows) if name],
            splits={name: count for name, count in sorted(Counter(splits).items()) if name},
            counts={d: {c: cells[d, c] for c in classes} for d in index.domain.present(rows)},
            unreadable=dataset.faults(bad),
            duplicates=_duplicates(dataset, rows),
        )


def _duplicates(dataset: Dataset, rows: np.ndarray) -> list[list[str]]:
    index = dataset.index if is_benchmark(dataset.name) else dataset.index_with_copies
    places = np.stack(
        [index.copies[rows].astype(np.int64), index.domain.codes[rows], index.split.codes[rows]]
    )
    images, place_counts = np.unique(np.unique(places, axis=1)[0], return_counts=True)
    copies = np.sort(rows[np.isin(places[0], images[place_counts > 1])])
    groups: dict[int, list[str]] = {}
    for image, name in zip(index.copies[copies].tolist(), dataset.names(copies), strict=True):
        groups.setdefault(image, []).append(name)
    return list(groups.values())
