"""Decoded images on disk, found by the hash of their content.

Each pass of decoding writes one shard: the images, and then their hashes. A shard gets its name
once it is whole and never changes, and readers keep it open. So whatever happens to the cache
folder, they never read pixels that are unwritten or another image's.
"""

import os
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raysweep.errors import StoreError

DIGEST = np.dtype("<u8")
NO_IMAGE = 0  # the hash of a slot that was not filled
MOST_SHARDS = 16


class Shard:
    def __init__(self, path: Path, side: int) -> None:
        """Raises ValueError if the file is not as long as its name says."""
        self.path, self._image_bytes = path, 3 * side * side
        self._file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)
        count = int(path.stem.rpartition(".")[2])
        if os.fstat(self._file).st_size != count * (self._image_bytes + DIGEST.itemsize):
            raise ValueError(f"{path} is cut short")
        self.digests = np.empty(count, DIGEST)
        self._read(self.digests, count * self._image_bytes)

    def read_image(self, slot: int, image: np.ndarray) -> None:
        self._read(image, slot * self._image_bytes)

    def _read(self, into: np.ndarray, offset: int) -> None:
        # Plain reads: the pages of a memory map would count towards this process's memory.
        if os.preadv(self._file, [into.data], offset) != into.nbytes:
            raise StoreError(f"{self.path} was cut short. Run the command again to rebuild it.")


@dataclass(frozen=True, eq=False)
class Pixels:
    """Uint8 images [side, side, 3], by their rows in a dataset."""

    side: int
    fit: str
    shards: Sequence[Shard]
    places: np.ndarray  # each row's shard and slot, or -1 if it is not decoded

    @classmethod
    def find(cls, digests: np.ndarray, shards: Sequence[Shard], side: int, fit: str) -> "Pixels":
        places = np.full((len(digests), 2), -1)
        for number, shard in enumerate(shards):
            order = np.argsort(shard.digests)
            slots = order[np.searchsorted(shard.digests[order], digests) % len(order)]
            found = shard.digests[slots] == digests
            places[found, 0], places[found, 1] = number, slots[found]
        return cls(side, fit, shards, places)

    @property
    def name(self) -> str:
        return f"{self.side}-{self.fit}"

    @property
    def image_bytes(self) -> int:
        return self.side * self.side * 3

    def missing(self, rows: np.ndarray) -> np.ndarray:
        return np.unique(rows[self.places[rows, 0] < 0])

    def read(self, rows: np.ndarray) -> np.ndarray:
        places = self.places[rows]
        if (places < 0).any():
            raise LookupError(f"Row {self.missing(rows)[0]} is not decoded.")
        images = np.empty((len(rows), self.side, self.side, 3), np.uint8)
        for image, (shard, slot) in zip(images, places.tolist(), strict=True):
            self.shards[shard].read_image(slot, image)
        return images


class Shards:
    """A dataset's images at one size. Use it only while its cache is locked."""

    def __init__(self, folder: Path, digests: np.ndarray, side: int, fit: str) -> None:
        self._folder, self._digests, self._side, self._fit = folder, digests, side, fit
        self._open: dict[Path, Shard] = {}

    def pixels(self) -> Pixels:
        for path in self._folder.glob(f"{self._side}-{self._fit}.*.rgb"):
            try:
                self._open[path] = self._open.get(path) or Shard(path, self._side)
            except ValueError:
                path.unlink()
        return Pixels.find(self._digests, list(self._open.values()), self._side, self._fit)

    @contextmanager
    def writing(self, count: int) -> Iterator[tuple[Path, np.ndarray]]:
        """A file with `count` slots, and an array for the hashes of those that get filled."""
        name = f"{self._side}-{self._fit}.{uuid.uuid4().hex}.{count}"
        (partial := self._folder / f"{name}.partial").touch()
        digests = np.full(count, NO_IMAGE, DIGEST)
        try:
            try:
                yield partial, digests
            finally:  # an interrupted pass keeps what it has done
                if (digests != NO_IMAGE).any():
                    with partial.open("r+b") as file:
                        file.seek(count * 3 * self._side**2)
                        file.write(digests.data)
                        file.flush()
                        os.fsync(file)
                    partial.rename(partial.with_suffix(".rgb"))
        finally:
            partial.unlink(missing_ok=True)

    def compact(self) -> None:
        """Merge the shards that are mostly of deleted images, and the small ones if many."""
        pixels = self.pixels()
        used = np.bincount(pixels.places[:, 0] + 1, minlength=len(pixels.shards) + 1)[1:]
        merged = used < [len(shard.digests) / 2 for shard in pixels.shards]
        if len(used) > MOST_SHARDS:
            merged[np.argsort(used)[: -MOST_SHARDS // 2]] = True
        rows = np.flatnonzero(np.isin(pixels.places[:, 0], np.flatnonzero(merged)))
        with self.writing(len(rows)) as (partial, digests):
            with partial.open("r+b") as file:
                file.writelines(pixels.read(row).data for row in rows[:, None])
            digests[:] = self._digests[rows]
        for number in np.flatnonzero(merged).tolist():
            self._open.pop(pixels.shards[number].path).path.unlink(missing_ok=True)
