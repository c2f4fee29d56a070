"""DataFrames and torch Datasets as data. Each is read once, into a Parquet file in the cache."""

import hashlib
import io
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from raysweep.console import progress_bars
from raysweep.data.readers.columns import as_text
from raysweep.errors import InputError, StoreError
from raysweep.files import cache_folder

Row = dict[str, str | bytes]

ROWS_AT_ONCE = 256
ITEMS_READ_TWICE = 24  # a random flip passes for none once in 17 million times
ADVICE = "Build the Dataset without it: raysweep augments and normalises by itself."


def saved(data: Any) -> str:
    """The path of a file with the same images and labels. Equal data has the same path."""
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return _write("dataframe", _frame_rows(data), len(data))
    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise InputError(
            f"Data is a name, a path, a DataFrame or a map-style Dataset, not {type(data)}."
        )
    return _write("dataset", _dataset_rows(data), len(data))


def encoded(image: Any) -> bytes:
    """A PIL image, or an array or tensor of uint8 or of floats in [0, 1], as a PNG file."""
    if not isinstance(image, Image.Image):
        image = Image.fromarray(_pixels(image))
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        image = image.convert("RGB")
    image.save(file := io.BytesIO(), "PNG", compress_level=1, exif=image.getexif())
    return file.getvalue()


def _pixels(image: Any) -> np.ndarray:
    is_tensor = hasattr(image, "detach")
    pixels = np.asarray(image.detach().cpu() if is_tensor else image)
    if pixels.ndim == 3 and pixels.shape[0] <= 4 and (is_tensor or pixels.shape[2] > 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    has_shape = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))
    if not (has_shape and pixels.size and pixels.dtype.kind in "fiu"):
        raise InputError(f"Expected an image, not {type(image).__name__} of shape {pixels.shape}.")
    if pixels.dtype == np.uint16 and pixels.ndim == 2:
        return pixels
    white = 1 if pixels.dtype.kind == "f" else 255
    if not -0.001 <= pixels.min() <= pixels.max() <= white + 0.001:
        raise InputError(
            f"An image has values from {pixels.min():.3g} to {pixels.max():.3g}, and not from 0 to "
            f"{white}, as after a normalising transform. {ADVICE}"
        )
    return pixels if pixels.dtype == np.uint8 else (pixels * (255 / white)).round().astype(np.uint8)


def _frame_rows(frame: Any) -> Iterator[Row]:
    frame = frame.astype(object).where(frame.notna(), None)
    columns = {str(heading): _cells(column.tolist()) for heading, column in frame.items()}
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _cells(values: list[Any]) -> Iterable[str | bytes]:
    if any(isinstance(value, Image.Image | bytes) for value in values[:1]):
        return (value if isinstance(value, bytes) else encoded(value) for value in values)
    texts = list(map(as_text, values))
    # The file will be elsewhere, so paths cannot stay relative to the working folder.
    if any(map(os.path.isfile, texts[:ROWS_AT_ONCE])):
        return [text and os.path.abspath(text) for text in texts]
    return texts


def _dataset_rows(dataset: Any) -> Iterator[Row]:
    count = len(dataset)
    for number in np.linspace(0, count - 1, ITEMS_READ_TWICE * bool(count), dtype=int).tolist():
        if _row(dataset, number) != _row(dataset, number):
            raise InputError(
                f"Item {number} of the Dataset changes each time it is read, as under a random "
                f"transform. {ADVICE}"
            )
    return (_row(dataset, number) for number in range(count))


def _row(dataset: Any, number: int) -> Row:
    item = dataset[number]
    if isinstance(item, Mapping) and {"image", "label"} <= item.keys():
        item = [item[key] for key in ("image", "label", "domain") if key in item]
    if not (isinstance(item, tuple | list) and len(item) in (2, 3)):
        raise InputError(
            f"Item {number} of the Dataset is not (image, label) or (image, label, domain)."
        )
    image, *values = item
    label, *domain = (own.tolist() if hasattr(own, "tolist") else own for own in values)
    names = getattr(dataset, "classes", ())
    if isinstance(label, int) and isinstance(names, list | tuple) and 0 <= label < len(names):
        label = names[label]
    row: Row = {"image": encoded(image), "label": as_text(label)}
    return row | {"domain": as_text(domain[0])} if domain else row


def _write(kind: str, rows: Iterable[Row], count: int) -> str:
    if not count:
        raise InputError(f"The {kind} is empty.")
    folder = cache_folder() / "from-python"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            chunks = _chunks(iter(rows), count, kind)
            first = pa.Table.from_pylist(next(chunks))
            with pq.ParquetWriter(draft := Path(scratch, kind), first.schema) as writer:
                writer.write_table(first)
                for chunk in chunks:
                    writer.write_table(pa.Table.from_pylist(chunk, first.schema))
            with draft.open("rb") as stream:
                hashed = hashlib.file_digest(stream, "sha256")
            if not (file := folder / f"{kind}-{hashed.hexdigest()[:12]}.parquet").exists():
                draft.replace(file)
    except OSError as error:
        raise StoreError(f"Cannot save the {kind} in {folder}: {error}") from error
    return str(file)


def _chunks(rows: Iterator[Row], count: int, kind: str) -> Iterator[list[Row]]:
    with progress_bars() as bars:
        bar = bars.add_task(f"Reading the {kind}", total=count)
        while chunk := list(islice(rows, ROWS_AT_ONCE)):
            bars.advance(bar, len(chunk))
            yield chunk
