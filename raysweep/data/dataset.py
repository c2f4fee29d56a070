"""A dataset on this machine, indexed and decoded once into a cache that all trials share."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock

from raysweep.data.decode import UNREADABLE_ERRORS, Fit, decode, fault
from raysweep.data.index import Index
from raysweep.data.parallel import in_chunks
from raysweep.data.readers.base import Content, Reader, Sample
from raysweep.errors import InputError
from raysweep.hashing import digest

# Raise it when indexing or decoding gives other values: caches and results then start afresh.
REVISION = 1

PENDING, DECODED, UNREADABLE = 0, 1, 2


@dataclass(frozen=True)
class Pixels:
    """A file of uint8 images [side, side, 3], one for each row of a dataset."""

    path: Path
    side: int

    @property
    def image_bytes(self) -> int:
        return self.side * self.side * 3

    def read(self, rows: np.ndarray) -> np.ndarray:
        # Plain reads: the pages of a memory map would count towards this process's memory.
        images = np.empty((len(rows), self.side, self.side, 3), np.uint8)
        with self.path.open("rb", buffering=0) as file:
            for image, row in zip(images, rows.tolist(), strict=True):
                file.seek(row * self.image_bytes)
                if file.readinto(image.data) != self.image_bytes:
                    raise OSError(f"{self.path} is cut short. Delete its folder and run again.")
        return images


class Dataset:
    def __init__(self, name: str, reader: Reader, cache: Path) -> None:
        self.name = name
        self.reader = reader
        files = reader.files
        stamps = np.fromiter(map(_stamp, files), (np.int64, 3), len(files))
        self._folder = cache / digest(REVISION, reader.layout, files, stamps.tobytes())
        self._folder.mkdir(parents=True, exist_ok=True)
        saved = self._folder / "index.npz"
        with FileLock(self._folder / "lock"):
            if not saved.exists():
                Index.build(reader).save(saved)
        self.index = Index.load(saved)
        if not len(self.index):
            raise InputError(f"{name} holds no images.")

    def decode(self, rows: np.ndarray, side: int, fit: Fit) -> tuple[Pixels, np.ndarray]:
        """Decode whichever of `rows` are not cached. Also returns those that are unreadable."""
        pixels = Pixels(self._folder / f"{side}-{fit}.rgb", side)
        state_file = pixels.path.with_suffix(".state")
        with FileLock(self._folder / "lock"):
            if not (state_file.exists() and pixels.path.exists()):
                pixels.path.touch()
                state_file.unlink(missing_ok=True)
            saved = state_file.read_bytes() if state_file.exists() else b""
            state = np.frombuffer(bytearray(saved.ljust(len(self.index), b"\0")), np.uint8)
            if len(wanted := np.unique(rows[state[rows] == PENDING])):
                try:
                    self._decode_into(pixels, fit, wanted, state)
                finally:  # an interrupted pass keeps what it has done
                    state_file.write_bytes(state.tobytes())
        return pixels, np.unique(rows[state[rows] == UNREADABLE])

    def names(self, rows: np.ndarray) -> list[str]:
        """In the dataset's order."""
        return [sample.name for _, sample in self._samples(rows)]

    def faults(self, rows: np.ndarray) -> list[str]:
        """The names of unreadable images, each with the reason."""
        return [f"{sample.name} ({fault(sample.content)})" for _, sample in self._samples(rows)]

    def _samples(self, rows: np.ndarray) -> Iterator[tuple[int, Sample]]:
        wanted = set(rows.tolist())
        samples = zip(range(max(wanted, default=-1) + 1), self.reader.samples(), strict=False)
        return ((row, sample) for row, sample in samples if row in wanted)

    def _decode_into(self, pixels: Pixels, fit: Fit, rows: np.ndarray, state: np.ndarray) -> None:
        contents = ((row, sample.content) for row, sample in self._samples(rows))
        write = partial(_write, pixels, fit)
        for outcomes in in_chunks(write, contents, len(rows), f"Decoding {self.name}"):
            state[list(outcomes)] = list(outcomes.values())


def _stamp(file: str) -> tuple[int, int, int]:
    try:
        stat = os.stat(file)
    except OSError:  # decoding reports it, with all the others
        return 0, 0, 0
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _write(pixels: Pixels, fit: Fit, chunk: list[tuple[int, Content]]) -> dict[int, int]:
    outcomes = {}
    with pixels.path.open("r+b") as file:
        for row, content in chunk:
            try:
                image = decode(content, pixels.side, fit)
            except UNREADABLE_ERRORS:
                outcomes[row] = UNREADABLE
            else:
                file.seek(row * pixels.image_bytes)
                file.write(image)
                outcomes[row] = DECODED
    return outcomes
