"""Recognising a picture in another encoding or size. See docs/data.md for how well it does."""

from dataclasses import dataclass

import numpy as np

# Raise it when other images count as copies.
REVISION = 1

SIDE = 16
GREYS = SIDE * SIDE
SIGNATURE_BYTES = GREYS + 2 * 2 * 3

BLUR = 0.8  # in thumbnail pixels; it hides the differences between resampling filters
# Encoding adds faint noise everywhere, while two pictures that look alike differ much somewhere.
LARGEST_DIFFERENCE = 8  # in 255ths
# Two smooth pictures differ little anywhere, so their gradients have to agree too.
LARGEST_GRADIENT_ERROR = 0.3  # as a share of the fainter picture's gradients
# More versions than this are rather many photos of one scene, as from a fixed camera.
MOST_VERSIONS = 32

CANDIDATES = 12
SEARCH_RADIUS = 24
PAIRS_AT_ONCE = 8192


@dataclass(frozen=True, eq=False)
class ImageHashes:
    """What some images are recognised by."""

    digests: np.ndarray  # of their files
    signatures: np.ndarray  # of their looks; empty where only identical files count

    @classmethod
    def of_files(cls, digests: np.ndarray) -> "ImageHashes":
        return cls(digests, np.empty((0, SIGNATURE_BYTES), np.uint8))

    def among(self, others: "ImageHashes") -> np.ndarray:
        """A mask of the images that have a copy in `others`."""
        found = np.isin(self.digests, others.digests)
        if not (count := len(self.signatures)) or not len(others.signatures):
            return found
        both = np.concatenate([self.signatures, others.signatures])
        fewer = slice(count) if count < len(others.signatures) else slice(count, None)
        pictures = group_by_picture(both, fewer)
        return found | np.isin(pictures[:count], pictures[count:])


def signatures_of(thumbnails: np.ndarray) -> np.ndarray:
    """From RGB thumbnails [N, SIDE, SIDE, 3]: the grey levels, then each quarter's colour."""
    # In whole numbers, so that every machine finds the same.
    red, green, blue = planes = thumbnails.transpose(3, 0, 1, 2).astype(np.uint16, order="C")
    greys = (77 * red + 150 * green + 29 * blue + 128) >> 8
    colours = (_block_means(plane, 2) for plane in planes)
    return np.hstack([greys.reshape(-1, GREYS), *colours]).astype(np.uint8)


def _block_means(images: np.ndarray, blocks: int) -> np.ndarray:
    """[N, blocks * blocks], from [N, SIDE, SIDE]."""
    side = SIDE // blocks
    rows = images.reshape(-1, blocks, side, SIDE).sum(axis=2, dtype=np.uint16)
    return rows.reshape(-1, blocks * blocks, side).sum(axis=2) / side**2


def group_by_picture(signatures: np.ndarray, sought: slice = slice(None)) -> np.ndarray:
    """A number for each image that its copies share. Only the copies of `sought` are looked for."""
    as_bytes = signatures.view(f"V{SIGNATURE_BYTES}").ravel()
    _, first, versions = np.unique(as_bytes, return_index=True, return_inverse=True)
    distinct = signatures[first]
    pairs = _candidates(distinct, np.unique(versions[sought]))
    parts = np.split(pairs, range(PAIRS_AT_ONCE, len(pairs), PAIRS_AT_ONCE))
    errors = np.concatenate([_errors(*distinct[part.T]) for part in parts])

    least = np.full(len(distinct), np.inf)
    np.minimum.at(least, pairs, errors[:, None])
    are_closest = (least[pairs] == errors[:, None]).all(axis=1)

    linked = errors <= 1
    for stricter in (errors <= 0.5, errors <= 0.25, are_closest):  # wherever too many look alike
        groups = connected(pairs[linked], len(distinct))
        linked &= stricter | (np.bincount(groups)[groups[pairs[:, 0]]] <= MOST_VERSIONS)
    groups = connected(pairs[linked], len(distinct))[versions]

    # Blank and unreadable images have nothing to be recognised by.
    blank = np.ptp(signatures[:, :GREYS], axis=1) == 0
    return np.where(blank, len(distinct) + np.arange(len(signatures)), groups)


def connected(pairs: np.ndarray, count: int) -> np.ndarray:
    """A number for each of `count` items, shared by those that `pairs` [P, 2] link."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _candidates(signatures: np.ndarray, sought: np.ndarray) -> np.ndarray:
    """Pairs [P, 2] of images that are near each other at 4×4 pixels."""
    from scipy.spatial import KDTree

    coarse = _block_means(signatures[:, :GREYS], 4)
    # With `eps` the search is sure to cover a third of its radius, where nearly all copies are.
    _, near = KDTree(coarse, leafsize=32).query(
        coarse[sought], CANDIDATES, eps=2, distance_upper_bound=SEARCH_RADIUS, workers=-1
    )
    pairs = np.stack([sought.repeat(CANDIDATES), near.ravel()], axis=1)
    return pairs[(pairs[:, 1] < len(signatures)) & (pairs[:, 0] != pairs[:, 1])]


def _errors(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """How much each pair of signatures differs, as a share of what copies may."""
    from scipy.ndimage import gaussian_filter

    greys = np.stack([one, other])[..., :GREYS].reshape(2, -1, SIDE, SIDE).astype(np.float32)
    a, b = gaussian_filter(greys, BLUR, mode="nearest", axes=(2, 3))
    colour = np.abs(one[:, GREYS:].astype(int) - other[:, GREYS:]).max(axis=1)
    largest = np.maximum(np.abs(a - b).max(axis=(1, 2)), colour)
    gradient_error = (_gradient(a - b) + 0.01) / (np.minimum(_gradient(a), _gradient(b)) + 0.01)
    return np.maximum(largest / LARGEST_DIFFERENCE, gradient_error / LARGEST_GRADIENT_ERROR)


def _gradient(images: np.ndarray) -> np.ndarray:
    return np.sqrt(sum(np.square(np.diff(images, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2)))
