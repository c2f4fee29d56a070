"""Choosing rows of a dataset by their content alone, so every layout and every seed agree."""

import numpy as np

from raysweep.data.copies import connected
from raysweep.data.index import Index


def canonical(index: Index, mask: np.ndarray) -> np.ndarray:
    """The rows of `mask`, in an order that ignores how they were stored."""
    rows = np.flatnonzero(mask)
    keys = (index.group.codes, index.label.codes, index.digests, index.domain.codes)
    return rows[np.lexsort([key[rows] for key in keys])]


def per_domain(index: Index, mask: np.ndarray) -> list[np.ndarray]:
    rows = canonical(index, mask)
    domains = index.domain.codes[rows]
    return [rows[domains == domain] for domain in np.unique(domains)]


def limited(index: Index, mask: np.ndarray, limit: int | None) -> np.ndarray:
    """At most `limit` images of each domain, with the classes in proportion."""
    if limit is None:
        return mask
    kept = np.zeros_like(mask)
    for rows in per_domain(index, mask):
        kept[_stratified(index, rows)[:limit]] = True
    return kept


def limited_with_every_class(index: Index, mask: np.ndarray, limit: int | None) -> np.ndarray:
    """As `limited`, but a rare class keeps an image, even if that takes more than `limit`."""
    kept = limited(index, mask, limit)
    if limit is None or index.label.present(kept) == index.label.present(mask):
        return kept
    kept = np.zeros_like(mask)
    for rows in per_domain(index, mask):
        ordered = _stratified(index, rows)
        _, firsts = np.unique(index.label.codes[ordered], return_index=True)
        kept[ordered[firsts]] = True
        kept[np.delete(ordered, firsts)[: max(0, limit - len(firsts))]] = True
    return kept


def long_tailed(index: Index, mask: np.ndarray, ratio: float) -> np.ndarray:
    """Class sizes that fall exponentially to `ratio` of the first, as Cao et al. (2019) draw them.

    To give their very images, this one choice follows the order in which the rows are stored.
    """
    if ratio == 1:
        return mask
    classes = [
        np.flatnonzero(mask & (index.label.codes == c)) for c in np.unique(index.label.codes[mask])
    ]
    largest, kept, rng = (
        max(map(len, classes), default=0),
        np.zeros_like(mask),
        np.random.RandomState(0),
    )
    for position, rows in enumerate(classes):
        rng.shuffle(rows)
        kept[rows[: max(1, int(largest * ratio ** (position / max(1, len(classes) - 1))))]] = True
    return kept


def held_out(index: Index, mask: np.ndarray, fraction: float) -> np.ndarray:
    """About `fraction` of each domain and class, never part of a group or of an image's copies."""
    if fraction == 0:
        return np.zeros_like(mask)
    units = _units(index, mask)
    taken = np.zeros(len(index), bool)  # by unit
    for rows in per_domain(index, mask):
        wanted = max(1, round(fraction * len(rows))) - taken[units[rows]].sum()
        rows = rows[~taken[units[rows]]]
        _, first = np.unique(units[rows], return_index=True)
        candidates = units[_stratified(index, rows[np.sort(first)])][:-1]  # one always stays
        sizes = np.bincount(units[rows], minlength=len(index))[candidates]
        taken[candidates[np.cumsum(sizes) - sizes < wanted]] = True
    return mask & taken[units]


def _stratified(index: Index, rows: np.ndarray) -> np.ndarray:
    """`rows` reordered so that every prefix holds the classes in proportion."""
    labels = index.label.codes[rows]
    by_class = np.argsort(labels, kind="stable")
    sizes = np.bincount(labels)
    rank = np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[labels[by_class]]
    rows, share = rows[by_class], (rank + 0.5) / sizes[labels[by_class]]
    return rows[np.lexsort((index.digests[rows], share))]  # ties must not favour the first classes


def _units(index: Index, mask: np.ndarray) -> np.ndarray:
    """A number for each row, shared by those of `mask` that are linked by content or group."""
    links = []
    for keys, linked in ((index.copies, mask), (index.group.codes, mask & ~index.group.among(""))):
        rows = np.flatnonzero(linked)
        _, first, inverse = np.unique(keys[rows], return_index=True, return_inverse=True)
        links.append(np.stack([rows, rows[first][inverse]], axis=1))
    return connected(np.concatenate(links), len(index))
