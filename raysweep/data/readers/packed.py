"""Zip and tar archives, unpacked into the cache so that any layout can be read from them."""

import errno
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from raysweep.console import stderr
from raysweep.data.cache import Cache
from raysweep.data.readers.base import Reader, Reading, Sample
from raysweep.data.readers.settings import AUTO
from raysweep.errors import InputError
from raysweep.hashing import digest

ARCHIVE = re.compile(r"(.+)\.(zip|tgz|tar(\.(gz|bz2|xz))?)", re.IGNORECASE)
# A zip with a password gives a RuntimeError, and a damaged gzip or bzip2 stream an OSError.
DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, RuntimeError, ValueError, OSError),
)


@dataclass(frozen=True)
class Unpacked:
    """A reader of files from archives, which puts them back if the cache has been cleaned."""

    reader: Reader
    archives: Sequence[Path]
    encoding: str

    @property
    def reading(self) -> Reading:
        return self.reader.reading

    @property
    def files(self) -> Sequence[str]:
        return self.reader.files

    def samples(self) -> Iterator[Sample]:
        for archive in self.archives:
            unpack(archive, self.encoding)
        return self.reader.samples()


def archive_stem(name: str) -> str:
    """`photos` for `photos.tar.gz`, and nothing for a file that is no archive."""
    match = ARCHIVE.fullmatch(name)
    return match[1] if match else ""


def unpack(archive: Path, encoding: str) -> Path:
    """The folder that holds the archive's files. `encoding` is that of their names."""
    cache = Cache(archive, "unpacked")
    folder, marker = cache.folder / archive.name, cache.folder / "complete"
    with cache.locked():
        stat = archive.stat()
        version = digest(stat.st_size, stat.st_mtime_ns, encoding)
        if not (folder.is_dir() and marker.exists() and marker.read_text() == version):
            stderr.print(f"Unpacking {archive} into the cache")
            marker.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                _extract(archive, folder, "utf-8" if encoding == AUTO else encoding)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            marker.write_text(version)
    return folder


def _extract(archive: Path, folder: Path, encoding: str) -> None:
    """Both libraries keep every file inside `folder`, whatever its name in the archive."""
    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive, metadata_encoding=encoding) as zipped:
                zipped.extractall(folder)
        else:
            with tarfile.open(archive, encoding=encoding, errors="strict") as tar:
                tar.extractall(folder, filter="data")
    except UnicodeError:
        raise InputError(
            f"The names in {archive} are not in {encoding}. Unpack it, or give their encoding, "
            "as in --set data.encoding=cp437."
        ) from None
    except DAMAGE as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise  # the cache reports its own disk
        raise InputError(f"Cannot unpack {archive}: {error}") from None
