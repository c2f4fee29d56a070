"""How many re-encoded and resized copies of real images are recognised."""

import io
from itertools import islice

import numpy as np
from PIL import Image

from raysweep.data.copies import SIDE, ImageHashes, signatures_of
from raysweep.data.decode import decode
from raysweep.data.index import loaded
from raysweep.data.library import Library

SOURCES = {"pacs": "PACS, 227 pixels", "cifar10": "CIFAR-10, 32 pixels"}
SAMPLE = 500
# The scale, the resampling filter, and how it is saved.
COPIES = {
    "JPEG, quality 75": (1, Image.BICUBIC, {"format": "JPEG"}),
    "JPEG, quality 50": (1, Image.BICUBIC, {"format": "JPEG", "quality": 50}),
    "WebP": (1, Image.BICUBIC, {"format": "WEBP"}),
    "Twice the size, JPEG": (2, Image.BICUBIC, {"format": "JPEG"}),
    "Half the size, PNG": (0.5, Image.BICUBIC, {"format": "PNG"}),
    "Half the size, JPEG": (0.5, Image.BILINEAR, {"format": "JPEG"}),
    "Three quarters by nearest neighbour": (0.75, Image.NEAREST, {"format": "PNG"}),
}


def thumbnail_of_copy(content, scale, resampling, options):
    content = loaded(content)
    image = (
        Image.open(io.BytesIO(content)) if isinstance(content, bytes) else Image.fromarray(content)
    )
    size = round(scale * image.width), round(scale * image.height)
    image.convert("RGB").resize(size, resampling).save(file := io.BytesIO(), **options)
    thumbnail = decode(file.getvalue(), SIDE, "thumbnail")
    return np.frombuffer(thumbnail, np.uint8).reshape(SIDE, SIDE, 3)


def shares_recognised(source):
    dataset = Library().dataset(source)
    everything = dataset.hashes(np.arange(count := len(dataset.index)), by_look=True)
    samples = list(islice(dataset.reader.samples(), 0, None, count // SAMPLE))
    for how in COPIES.values():
        thumbnails = np.stack([thumbnail_of_copy(sample.content, *how) for sample in samples])
        copies = ImageHashes(np.zeros(len(samples), "u8"), signatures_of(thumbnails))
        yield f"{copies.among(everything).mean():.1%}"


def run(folder):
    columns = [list(shares_recognised(source)) for source in SOURCES]
    yield "Copy", *SOURCES.values()
    yield from zip(COPIES, *columns, strict=True)
