"""What lists and manifests share: reading their text, and finding the images that they name."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from raysweep.errors import InputError

LARGEST_BYTES = 500 << 20


def read_text(file: Path) -> str:
    from charset_normalizer import from_path

    if (size := file.stat().st_size) > LARGEST_BYTES:
        raise InputError(f"{file} has {size >> 20} MB; the limit is {LARGEST_BYTES >> 20} MB.")
    if (
        text := from_path(file, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    ) is None:
        raise InputError(f"{file} is not a text file. Save it as UTF-8.")
    return str(text)


def resolve(names: Sequence[str], file: Path, folders: Sequence[Path]) -> list[str]:
    """The listed paths, from the first of the file's folder and `folders` that has some of them."""
    names = [name.strip().replace("\\", "/") for name in names]
    probes = names[:: max(1, len(names) // 20)]
    bases = [file.parent, *folders]
    base = max(bases, key=lambda base: sum((base / name).is_file() for name in probes))
    start = f"{base}{os.sep}"
    return [
        _as_stored(os.path.normpath(name if os.path.isabs(name) else start + name))
        for name in names
    ]


def _as_stored(path: str) -> str:
    """macOS writes an accent apart from its letter, and other systems write them as one."""
    if path.isascii():
        return path
    forms = (path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD")))
    return next(filter(os.path.exists, forms), path)
