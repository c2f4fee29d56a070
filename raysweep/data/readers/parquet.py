"""Parquet files: those that hold images, as Hugging Face writes them, and those that list them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from raysweep.data.readers.base import Reading, Sample, some
from raysweep.data.readers.columns import Columns, Fields, as_text, heading_for, read_fields
from raysweep.data.readers.manifest import split_by_name, split_of_file, stem_of
from raysweep.data.readers.names import SHARD, only_split_in
from raysweep.data.readers.settings import AUTO, ReadSettings
from raysweep.data.readers.tree import Tree
from raysweep.data.readers.unused import Unused
from raysweep.errors import InputError

# Where a file has both, the names make better classes than the numbers.
LABEL_HEADINGS = ("labelname", "label", "finelabel", "labels", "class", "classname")


@dataclass(frozen=True)
class ParquetReader:
    named_files: Mapping[str, Path]
    settings: ReadSettings
    reading: Reading

    @classmethod
    def of(
        cls, files: Mapping[str, Path], tree: Tree, settings: ReadSettings, unused: Unused
    ) -> "ParquetReader":
        # With its folder's name, which may be its split even when the file is the whole source.
        files = {
            name if "/" in name else f"{file.parent.name}/{name}": file
            for name, file in files.items()
        }
        if settings.split_column == AUTO:
            others = _beside_splits(files, settings)
            unused.add("not train, val or test", *(files.pop(name).name for name in others))
        notes = unused.notes()
        if loose := sum(map(len, tree.images.values())):
            notes.append(f"{loose:,} image files beside the Parquet files are left out")
        first = _fields(*next(iter(files.items())), settings)
        used = f"{some((file.name for file in files.values()), 4)}: {first.describe() or 'images'}"
        return cls(files, settings, Reading("Parquet", [used], notes, first.doubt))

    @property
    def files(self) -> Sequence[str]:
        return [str(file) for file in self.named_files.values()]

    def samples(self) -> Iterator[Sample]:
        for name, path in self.named_files.items():
            values = _fields(name, path, self.settings).values
            with _opened(path) as file:
                image = _image_column(file.schema_arrow, path, self.settings)
                batches = file.iter_batches(256, columns=[image])
                cells = (cell for batch in batches for cell in batch[image].to_pylist())
                for row, cell in enumerate(cells):
                    content = cell["bytes"] if isinstance(cell, dict) else cell
                    texts = {role: column[row] for role, column in values.items()}
                    yield Sample(f"{path}, row {row}", content or b"", **texts)


def _beside_splits(files: Mapping[str, Path], settings: ReadSettings) -> list[str]:
    """Beside a training split, the files of a split such as `extra` or `test_corrupted`."""
    splits = {name: split_of_file(name) for name in files}
    shards = {name: match[1] for name in files if (match := SHARD.fullmatch(stem_of(name)))}
    if "train" in shards.values():
        splits |= {name: only_split_in(split) for name, split in shards.items()}
    if "train" not in splits.values():
        return []
    unnamed = (name for name in files if not splits[name])
    return [
        name for name in unnamed if "split" not in _own_fields(name, files[name], settings).values
    ]


def holds_images(path: Path, settings: ReadSettings) -> bool:
    with _opened(path) as file:
        return bool(_image_column(file.schema_arrow, path, settings))


def text_columns(path: Path) -> Columns:
    """All but the images, with class numbers replaced by the names in the file's metadata."""
    with _opened(path) as file:
        schema = file.schema_arrow
        wanted = [field.name for field in schema if not _is_bulky(field)]
        table = file.read(wanted)
        # A partitioned dataset keeps columns in its folders' names, as in `split=test`.
        partitions = (part.split("=", 1) for part in path.parent.parts if "=" in part)
        columns = {key: [unquote(value)] * file.metadata.num_rows for key, value in partitions}
        for name, column in zip(table.column_names, table.columns, strict=True):
            names = _class_names(schema, name)
            columns[name] = [names.get(text, text) for text in map(as_text, column.to_pylist())]
    return columns


def _own_fields(name: str, path: Path, settings: ReadSettings) -> Fields:
    return read_fields(name, text_columns(path), settings, label_headings=LABEL_HEADINGS)


def _fields(name: str, path: Path, settings: ReadSettings) -> Fields:
    fields = _own_fields(name, path, settings)
    with _opened(path) as file:
        split_by_name(fields, name, file.metadata.num_rows, settings)
    return fields


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # Buffered reads keep memory flat even when the whole file is one row group.
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None


def _image_column(schema: pa.Schema, path: Path, settings: ReadSettings) -> str:
    images = [field.name for field in schema if _holds_bytes(field.type)]
    if settings.path_column == AUTO:
        return "image" if "image" in images else next(iter(images), "")
    named = heading_for("path", path.name, schema.names, settings)
    return named if named in images else ""


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return "bytes" in kind.names
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _is_bulky(field: pa.Field) -> bool:
    """Images, boxes and embeddings. A list of labels is read, so that it can be refused."""
    is_label = "label" in field.name.lower()
    return _holds_bytes(field.type) or (pa.types.is_nested(field.type) and not is_label)


def _class_names(schema: pa.Schema, column: str) -> dict[str, str]:
    with suppress(KeyError, TypeError, ValueError):
        about = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        # Hugging Face marks a withheld label with -1.
        return {str(number): str(name) for number, name in enumerate(about["names"])} | {"-1": ""}
    return {}
