"""Readers, one for each way that people store images."""

from pathlib import Path

from raysweep.data.readers.base import Reader
from raysweep.data.readers.parquet import ParquetReader
from raysweep.errors import InputError


def reader_for(path: Path) -> Reader:
    files = [path] if path.is_file() else sorted(path.rglob("[!.]*.parquet"))
    if not files:
        raise InputError(f"{path} holds no Parquet files.")
    return ParquetReader([str(file) for file in files])
