"""Parquet files in the Hugging Face image layout."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from raysweep.data.readers.base import SPLITS, Sample, split_in_name
from raysweep.errors import InputError

LABEL_COLUMNS = ("label_name", "label", "fine_label", "labels")


@dataclass(frozen=True)
class ParquetReader:
    files: Sequence[str]
    layout = "Parquet"

    def samples(self) -> Iterator[Sample]:
        for file in self.files:
            try:
                yield from _read(Path(file))
            except (pa.ArrowException, OSError) as error:
                raise InputError(f"Cannot read {file} as Parquet: {error}") from None


def _read(path: Path) -> Iterator[Sample]:
    # Buffered reads keep memory flat even when the whole file is one row group.
    file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    schema = file.schema_arrow
    image = _image_column(schema, path)
    names = {name.lower(): name for name in schema.names}
    label = next((name for name in LABEL_COLUMNS if name in names), "")
    wanted = {"label": label, "domain": "domain", "split": "split", "group": "group"}
    columns = {role: names[name] for role, name in wanted.items() if name in names}
    for name in columns.values():
        if pa.types.is_nested(schema.field(name).type):
            raise InputError(f"{path}: each image needs one {name}, but this column holds lists.")
    # Partitioned datasets keep columns in their folders' names, as in `split=test`.
    folders = dict(part.split("=", 1) for part in path.parent.parts if "=" in part)
    roles = {**dict.fromkeys(LABEL_COLUMNS, "label"), **{role: role for role in wanted}}
    defaults = {"split": split_in_name(path) or SPLITS.get(path.parent.name.lower(), "")}
    defaults |= {roles[k.lower()]: unquote(v) for k, v in folders.items() if k.lower() in roles}

    row = 0
    for batch in file.iter_batches(256, columns=[image, *columns.values()]):
        texts = {role: _texts(batch[name], schema, name) for role, name in columns.items()}
        for offset, stored in enumerate(batch[image].to_pylist()):
            fields = defaults | {role: values[offset] for role, values in texts.items()}
            content = stored["bytes"] if isinstance(stored, dict) else stored
            yield Sample(f"{path}, row {row}", content or b"", **fields)
            row += 1


def _image_column(schema: pa.Schema, path: Path) -> str:
    for field in sorted(schema, key=lambda field: field.name != "image"):
        if pa.types.is_struct(field.type) and "bytes" in field.type.names:
            return field.name
        if pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type):
            return field.name
    raise InputError(
        f"{path} has no image column, only {', '.join(schema.names)}. "
        "Expected `image` holding each file's `bytes`, as Hugging Face datasets do."
    )


def _texts(column: pa.Array, schema: pa.Schema, name: str) -> list[str]:
    """A column as text, with class numbers replaced by the names in the file's metadata."""
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    names = dict(enumerate(info.get("features", {}).get(name, {}).get("names", [])))
    if names:
        names[-1] = ""  # Hugging Face's mark for a withheld label
    return ["" if value is None else names.get(value, str(value)) for value in column.to_pylist()]
