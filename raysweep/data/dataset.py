"""A dataset on this machine, indexed and decoded once into a cache that all trials share."""

import copy
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from raysweep.data import copies
from raysweep.data.cache import Arrays, Cache
from raysweep.data.copies import ImageHashes
from raysweep.data.decode import UNREADABLE_ERRORS, Shrink, decode, fault
from raysweep.data.depth import FULL_DEPTH, bits_used, may_be_16_bit
from raysweep.data.index import EMPTY, Index, content_digest, loaded
from raysweep.data.parallel import in_chunks
from raysweep.data.pixels import Pixels, Shards
from raysweep.data.readers.base import Reader, Sample
from raysweep.data.readers.settings import ReadSettings
from raysweep.errors import InputError
from raysweep.hashing import digest

# Raise it when indexing or decoding gives other values: caches and results then start afresh.
REVISION = 1
# Raise it when the same files may be read otherwise. Only datasets that are get new ids.
READING_REVISION = 2

THUMBNAILS_AT_ONCE = 4096
NOT_READ = -1  # the depth of a file that the disk failed to give, and may give next time


class Dataset:
    def __init__(self, name: str, origin: Path, reader: Reader, settings: ReadSettings) -> None:
        self.name = name
        self.reader = reader
        self._cache_for = partial(Cache, origin, REVISION, reader.reading.layout, settings.hashed())
        self._cache = self._cache_for()
        self.index = self._cached_index()
        # A file that could not be read before may be readable now, though it has not changed.
        empty = self._samples(np.flatnonzero(self.index.digests == EMPTY))
        if any(content_digest(sample.content) != EMPTY for _, sample in empty):
            self._cache.forget("index")
            self.index = self._cached_index()
        if not len(self.index):
            raise InputError(f"{name} holds no images.")
        self.bits_used = self._cached_bits_used()  # by its 16-bit images; None if it has none
        self._decode_at(self.bits_used or FULL_DEPTH)

    def at_depth(self, bits: int | None) -> "Dataset":
        """The dataset with its 16-bit images read as using `bits` bits, if that is given."""
        if not bits or not self.bits_used or bits == self.bits:
            return self
        other = copy.copy(self)
        vars(other).pop("index_with_copies", None)
        other._decode_at(bits)
        return other

    @cached_property
    def index_with_copies(self) -> Index:
        """The index in which re-encoded and resized images count as copies too."""
        everything = np.arange(len(self.index))
        thumbnails, unreadable = self.thumbnails(everything)

        def find() -> Arrays:
            pictures = copies.group_by_picture(_signatures(thumbnails, everything))
            # Identical files are copies even if they are blank.
            _, first, file = np.unique(self.index.digests, return_index=True, return_inverse=True)
            return {"copies": pictures[first][file]}

        key = digest(copies.REVISION, self.index.digests.tobytes(), unreadable.tobytes())
        return replace(self.index, copies=self._pixel_cache.arrays("copies", key, find)["copies"])

    def hashes(self, rows: np.ndarray, by_look: bool) -> ImageHashes:
        """Without `by_look`, they match identical files only, and nothing is decoded."""
        if not by_look:
            return ImageHashes.of_files(self.index.digests[rows])
        return ImageHashes(self.index.digests[rows], _signatures(self.thumbnails(rows)[0], rows))

    def thumbnails(self, rows: np.ndarray) -> tuple[Pixels, np.ndarray]:
        return self.decode(rows, copies.SIDE, "thumbnail")

    def decode(self, rows: np.ndarray, side: int, fit: Shrink) -> tuple[Pixels, np.ndarray]:
        """Decode whichever of `rows` are not cached. Also returns those that are unreadable."""
        shards = self._shards.setdefault(
            (side, fit), Shards(self._pixel_cache.folder, self.index.digests, side, fit)
        )
        with self._pixel_cache.locked():
            pixels = shards.pixels()
            if len(wanted := pixels.missing(rows)):
                _, distinct = np.unique(self.index.digests[wanted], return_index=True)
                self._decode_into(shards, np.sort(wanted[distinct]), side, fit)
                shards.compact()
                pixels = shards.pixels()
        return pixels, pixels.missing(rows)

    def names(self, rows: np.ndarray) -> list[str]:
        """In the dataset's order."""
        return [sample.name for _, sample in self._samples(rows)]

    def faults(self, rows: np.ndarray) -> list[str]:
        """The names of unreadable images, each with the reason."""
        samples = self._samples(rows)
        return [f"{sample.name} ({fault(sample.content, self.bits)})" for _, sample in samples]

    def _decode_at(self, bits: int) -> None:
        self.bits = bits
        self._pixel_cache = self._cache if bits == FULL_DEPTH else self._cache_for(bits)
        self._shards: dict[tuple[int, Shrink], Shards] = {}

    def _cached_bits_used(self) -> int | None:
        def measure() -> Arrays:
            rows = np.flatnonzero(self.index.digests != EMPTY)
            files = filter(may_be_16_bit, (sample.content for _, sample in self._samples(rows)))
            chunks = in_chunks(_bits_used, files, len(rows), f"Measuring {self.name}")
            return {"bits": np.array(sorted(set().union(*chunks)), int)}

        found = self._cache.arrays("depth", digest(self.index.digests.tobytes()), measure)["bits"]
        if NOT_READ in found:
            self._cache.forget("depth")
        return int(found.max(initial=0)) or None

    def _cached_index(self) -> Index:
        files = self.reader.files
        stamps = np.fromiter(map(_stamp, files), (np.int64, 3), len(files))
        key = digest(READING_REVISION, files, stamps.tobytes(), self.reader.reading.used)
        return Index.of(self._cache.arrays("index", key, lambda: Index.build(self.reader).arrays()))

    def _samples(self, rows: np.ndarray) -> Iterator[tuple[int, Sample]]:
        wanted = set(rows.tolist())
        samples = zip(range(max(wanted, default=-1) + 1), self.reader.samples(), strict=False)
        return ((row, sample) for row, sample in samples if row in wanted)

    def _decode_into(self, shards: Shards, rows: np.ndarray, side: int, fit: Shrink) -> None:
        expected = self.index.digests[rows]
        work = (
            (slot, sample, int(expected[slot]))
            for slot, (_, sample) in enumerate(self._samples(rows))
        )
        title = f"{'Checking' if fit == 'thumbnail' else 'Decoding'} {self.name}"
        with shards.writing(len(rows)) as (file, digests):
            write = partial(_write, file, side, fit, self.bits)
            for slots in in_chunks(write, work, len(rows), title):
                digests[slots] = expected[slots]


def _stamp(file: str) -> tuple[int, int, int]:
    try:
        stat = os.stat(file)
    except OSError:  # decoding reports it, with all the others
        return 0, 0, 0
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _bits_used(files: list[bytes | str]) -> set[int]:
    found = set()
    for file in files:
        try:
            found.add(bits_used(file))
        except UNREADABLE_ERRORS as error:  # decoding reports it, with all the others
            if isinstance(error, OSError) and error.errno:
                found.add(NOT_READ)
    return found


def _write(
    path: Path, side: int, fit: Shrink, bits: int, chunk: list[tuple[int, Sample, int]]
) -> list[int]:
    """Decode each sample into its slot. Returns the slots of those that were readable."""
    filled = []
    with path.open("r+b") as file:
        for slot, sample, expected in chunk:
            try:
                image = decode(content := loaded(sample.content), side, fit, bits)
            except UNREADABLE_ERRORS:
                continue
            if content_digest(content) != expected:
                raise InputError(f"{sample.name} changed while it was being read. Run again.")
            file.seek(slot * len(image))
            file.write(image)
            filled.append(slot)
    return filled


def _signatures(thumbnails: Pixels, rows: np.ndarray) -> np.ndarray:
    """Blank for unreadable images."""
    signatures = np.zeros((len(rows), copies.SIGNATURE_BYTES), np.uint8)
    readable = np.flatnonzero(~np.isin(rows, thumbnails.missing(rows)))
    for start in range(0, len(readable), THUMBNAILS_AT_ONCE):
        part = readable[start : start + THUMBNAILS_AT_ONCE]
        signatures[part] = copies.signatures_of(thumbnails.read(rows[part]))
    return signatures
