"""Writing small datasets file by file, and seeing how they were read."""

import os
import random
from collections import Counter

from PIL import Image

from raysweep.data.library import Library
from raysweep.data.settings import DataSettings
from tests.support import encode

PETS = ("cat", "dog", "fox")


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def lines(path, *rows):
    return put(path, "".join(f"{row}\n" for row in rows))


def noise(name):
    return encode(Image.frombytes("RGB", (8, 8), random.Random(name).randbytes(192)))


def images(root, names):
    for name in names:
        put(root / name, noise(name))
    return root


def in_classes(root, template="{label}/{n}.png", count=4):
    """Writes `count` images of each pet, and returns their names and labels."""
    rows = [(template.format(label=pet, n=n), pet) for pet in PETS for n in range(count)]
    images(root, dict(rows))
    return rows


def settings_for(source, **values):
    return DataSettings(source=str(source), size=8).changed(values)


def opened(source, **values):
    return Library().dataset(str(source), settings_for(source, **values))


def splits_of(source, **values):
    return Library().splits(settings_for(source, **values))


def read(source, *roles, root=None, **values):
    """Each image's path from the root, and its label or else its `roles`."""
    samples = opened(source, **values).reader.samples()
    return {
        os.path.relpath(sample.name, root or source): (
            tuple(getattr(sample, role) for role in roles) if roles else sample.label
        )
        for sample in samples
    }


def counts(source, role, **values):
    column = getattr(opened(source, **values).index, role)
    return dict(Counter(column.names[column.codes].tolist()))


def told(source, **values):
    return "\n".join(opened(source, **values).reader.reading.unused)
