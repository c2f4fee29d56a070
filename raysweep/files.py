"""A folder or an S3 prefix, behind the few operations that both have."""

import errno
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_cache_path

from raysweep.errors import InputError, redact
from raysweep.hashing import digest

DEFAULT_STORE, DEFAULT_DATA_ROOT = "runs", "data"
# What a writer meets, on a disk or on NFS, when a later write or delete has removed its file.
OVERTAKEN = (errno.ENOENT, errno.ESTALE)


class Stored(NamedTuple):
    name: str  # relative to the folder that was listed
    size: int
    changed: float


def cache_folder() -> Path:
    return Path(os.environ.get("RAYSWEEP_CACHE") or user_cache_path("raysweep")).resolve()


def is_uri(location: object) -> bool:
    return "://" in str(location)


def open_files(location: str | Path) -> "Folder | Bucket":
    return Bucket(str(location)) if is_uri(location) else Folder(location)


class Folder:
    def __init__(self, path: str | Path) -> None:
        self.local = Path(path).expanduser().resolve()
        self.location = str(self.local)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.local / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def has(self, name: str) -> bool:
        return (self.local / name).is_file()

    def write(self, name: str, content: bytes) -> None:
        """Whole or not at all. It also removes what killed writers of this name have left."""
        earlier = self._partials(name)
        partial = self._partial(name, uuid.uuid4().hex)
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file)
            partial.replace(self.local / name)
        except OSError as error:
            if error.errno not in OVERTAKEN:
                raise
            return
        finally:
            partial.unlink(missing_ok=True)
        for path in earlier:
            path.unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        for path in (self.local / name, *self._partials(name)):
            path.unlink(missing_ok=True)

    def list(self, folder: str) -> list[Stored]:
        found, root = [], self.local / folder
        for parent, _, names in os.walk(root):
            for path in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):  # another process has just replaced it
                    stat = path.stat()
                    found.append(Stored(str(path.relative_to(root)), stat.st_size, stat.st_mtime))
        return found

    def _partial(self, name: str, writer: str) -> Path:
        # In a folder apart, so that finding them takes no longer in a large store.
        return (self.local / name).parent / ".writing" / f"{digest(name)}.{writer}.partial"

    def _partials(self, name: str) -> tuple[Path, ...]:
        pattern = self._partial(name, "*")
        return tuple(pattern.parent.glob(pattern.name))


class Bucket:
    def __init__(self, uri: str) -> None:
        if redact(uri) != uri:
            raise InputError(
                f"{redact(uri)} holds credentials, which would end up in logs. "
                "Give them through the environment or an instance role."
            )
        self.location = uri.rstrip("/")

    def __getstate__(self) -> dict[str, str]:
        return {"location": self.location}  # each machine connects with its own credentials

    @property
    def local(self) -> Path:
        """This machine's folder for what cannot live in a bucket: locks, databases and copies."""
        return cache_folder() / "buckets" / digest(self.location)

    def read(self, name: str) -> bytes | None:
        # Arrow asks for an object's size, then for that many bytes. If a longer one replaces it
        # in between, they are only its start.
        path = self._path(name)
        while True:
            try:
                with self._system.open_input_stream(path, compression=None) as file:
                    content = file.read()
            except FileNotFoundError:
                return None
            if len(content) == self._system.get_file_info(path).size:
                return content

    def has(self, name: str) -> bool:
        return self._system.get_file_info(self._path(name)).is_file

    def write(self, name: str, content: bytes) -> None:
        # Arrow completes an upload that an exception cuts short, so it must not be the real one.
        partial = f"{name}.{uuid.uuid4().hex}.partial"
        try:
            with self._system.open_output_stream(self._path(partial), compression=None) as file:
                file.write(content)
            self._system.move(self._path(partial), self._path(name))
        except BaseException:
            with suppress(OSError):
                self.delete(partial)
            raise

    def delete(self, name: str) -> None:
        try:
            self._system.delete_file(self._path(name))
        except FileNotFoundError:
            return

    def list(self, folder: str) -> list[Stored]:
        from pyarrow.fs import FileSelector

        root = self._path(folder)
        found = self._system.get_file_info(FileSelector(root, allow_not_found=True, recursive=True))
        return [
            Stored(info.path.removeprefix(root + "/"), info.size, info.mtime.timestamp())
            for info in found
            if info.is_file
        ]

    def copy_here(self, name: str) -> Path | None:
        """A folder that holds an up-to-date copy of the folder `name`, or None if there is none."""
        from filelock import FileLock

        if not (listing := self.list(name)):
            return None
        copy = Folder(self.local / "copies" / name)
        with FileLock(self.local / f"{digest(name)}.lock"), ThreadPoolExecutor(16) as pool:
            have = {file.name: (file.size, round(file.changed)) for file in copy.list("")}
            for gone in have.keys() - {file.name for file in listing}:
                (copy.local / gone).unlink()
            changed = [f for f in listing if have.get(f.name) != (f.size, round(f.changed))]
            list(pool.map(lambda file: self._download(name, file, copy.local), changed))
        return copy.local.parent

    def _download(self, folder: str, file: Stored, copy: Path) -> None:
        from pyarrow.fs import copy_files

        (target := copy / file.name).parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        source = self._path(f"{folder}/{file.name}")
        copy_files(source, str(partial), source_filesystem=self._system)
        os.utime(partial, (file.changed, file.changed))
        partial.replace(target)

    def _path(self, name: str) -> str:
        return f"{self._connection[1]}/{name}".rstrip("/")

    @property
    def _system(self) -> Any:
        return self._connection[0]

    @cached_property
    def _connection(self) -> tuple[Any, str]:
        from pyarrow.fs import FileSystem

        try:
            return FileSystem.from_uri(self.location)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot open {self.location}: {error}") from None
