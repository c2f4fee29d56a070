"""A dataset on this machine, indexed and decoded once into a cache that all trials share."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from filelock import FileLock

from raysweep.console import progress_bars
from raysweep.data.decode import Fit, decode
from raysweep.data.index import Index
from raysweep.data.readers.base import Content, Reader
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
        stats = map(os.stat, reader.files)
        stamps = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
        self._folder = cache / digest(REVISION, reader.layout, reader.files, stamps)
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
            wanted = np.zeros(len(state), bool)
            wanted[rows] = state[rows] == PENDING
            if wanted.any():
                try:
                    self._decode_into(pixels, fit, wanted, state)
                finally:  # an interrupted pass keeps what it has done
                    state_file.write_bytes(state.tobytes())
        return pixels, np.unique(rows[state[rows] == UNREADABLE])

    def names(self, rows: np.ndarray) -> list[str]:
        wanted = set(rows.tolist())
        return [sample.name for row, sample in enumerate(self.reader.samples()) if row in wanted]

    def _decode_into(self, pixels: Pixels, fit: Fit, wanted: np.ndarray, state: np.ndarray) -> None:
        from joblib import Parallel, delayed

        def chunks() -> Iterator[list[tuple[int, Content]]]:
            samples = enumerate(self.reader.samples())
            contents = ((row, sample.content) for row, sample in samples if wanted[row])
            while chunk := list(islice(contents, 256)):
                yield chunk

        total = int(wanted.sum())
        # Worker processes take half a second to start, which a few images do not repay.
        parallel = Parallel(-1 if total > 2000 else 1, return_as="generator", max_nbytes=None)
        with progress_bars() as bars:
            bar = bars.add_task(f"Decoding {self.name}", total=total)
            for outcomes in parallel(delayed(_write)(chunk, pixels, fit) for chunk in chunks()):
                state[list(outcomes)] = list(outcomes.values())
                bars.advance(bar, len(outcomes))


def _write(chunk: list[tuple[int, Content]], pixels: Pixels, fit: Fit) -> dict[int, int]:
    outcomes = {}
    with pixels.path.open("r+b") as file:
        for row, content in chunk:
            try:
                image = decode(content, pixels.side, fit)
            except (OSError, ValueError, SyntaxError):  # all three are Pillow's for a bad file
                outcomes[row] = UNREADABLE
            else:
                file.seek(row * pixels.image_bytes)
                file.write(image)
                outcomes[row] = DECODED
    return outcomes
