"""A dataset's folder in the cache. Whatever is missing or cut short there is made again."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock, Timeout

from raysweep.errors import StoreError
from raysweep.files import cache_folder
from raysweep.hashing import digest

Arrays = dict[str, np.ndarray]


class Cache:
    def __init__(self, origin: Path, *names: object) -> None:
        """`origin` is the dataset's file or folder. Once that is gone, this cache can go too."""
        self._origin = origin
        self.folder = cache_folder() / digest(str(origin), names)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For any change, so that processes do not repeat each other's work."""
        try:
            with _lock(self.folder):
                if not (self.folder / "origin").exists():
                    self.folder.mkdir(exist_ok=True)
                    (self.folder / "origin").write_bytes(os.fsencode(self._origin))
                    _delete_abandoned()
                for partial in self.folder.glob("*.partial"):  # left by a killed process
                    partial.unlink()
                yield
        except OSError as error:
            raise StoreError(
                f"Cannot read {self._origin} into the cache {self.folder}: {error}.\n"
                "If that disk is full, run `raysweep clean --cache` or set RAYSWEEP_CACHE."
            ) from None

    def arrays(self, name: str, key: str, build: Callable[[], Arrays]) -> Arrays:
        """What `build` gives. `key` is a hash of all that it depends on."""
        file = self.folder / f"{name}.npz"
        with self.locked():
            with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile):
                arrays = dict(np.load(file))
                if arrays.pop("key") == key:
                    return arrays
            arrays = build()
            with (partial := file.with_suffix(".partial")).open("wb") as stream:
                np.savez(stream, allow_pickle=False, key=key, **arrays)
            partial.replace(file)
        return arrays

    def forget(self, name: str) -> None:
        (self.folder / f"{name}.npz").unlink(missing_ok=True)


def cached_datasets() -> list[Path]:
    folders = cache_folder().glob("[0-9a-f]" * 12)
    return [f for f in folders if (f / "origin").exists() or (f / "index.npz").exists()]


def delete_cached(folder: Path) -> None:
    """Unless it is being filled. Processes that read it hold its files open, and are unharmed."""
    with suppress(Timeout), _lock(folder).acquire(blocking=False):
        shutil.rmtree(folder, ignore_errors=True)


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"))


def _delete_abandoned() -> None:
    for folder in cached_datasets():
        with suppress(OSError):
            if _is_abandoned(folder):
                delete_cached(folder)


def _is_abandoned(folder: Path) -> bool:
    if not (folder / "origin").exists():
        return True
    origin = Path(os.fsdecode((folder / "origin").read_bytes()))
    # Beside nothing else, it may be on a disk that is not mounted just now.
    return not origin.exists() and any(origin.parent.iterdir())
