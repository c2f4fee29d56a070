"""Tiny stand-ins for the known datasets, whose bytes are the same on every machine."""

import hashlib
import json

import numpy as np

from tests.support import write_parquet

SIDE = 16


def image(name, label):
    """A PPM file. Compressed formats and random generators change with their libraries."""
    noise = np.frombuffer(hashlib.shake_128(name.encode()).digest(SIDE * SIDE * 3), np.uint8)
    pixels = noise.reshape(SIDE, SIDE, 3) // 2 + 100 * np.eye(3, dtype=np.uint8)[label]
    return f"P6 {SIDE} {SIDE} 255\n".encode() + pixels.tobytes()


def write_part(root, name, count, **columns):
    labels = [row % 3 for row in range(count)]
    images = [image(f"{name}{row}", label) for row, label in enumerate(labels)]
    columns = {key: [value] * count for key, value in columns.items()}
    write_parquet(root / f"{name}.parquet", images, label=labels, **columns)


def write_coco(root):
    box = {"category_id": 1, "bbox": [2, 2, 8, 8], "area": 64}
    box["segmentation"] = [[2, 2, 10, 2, 10, 10, 2, 10]]
    for split in ("train", "val"):
        ids = list(range(4))
        images = [image(f"coco{split}{n}", 0) for n in ids]
        write_parquet(root / f"coco/{split}.parquet", images, image_id=ids)
        content = {
            "categories": [{"id": 1, "name": "thing"}],
            "images": [{"id": n, "file_name": str(n), "height": SIDE, "width": SIDE} for n in ids],
            "annotations": [{"id": n + 1, "image_id": n, **box} for n in ids],
        }
        (root / f"coco/instances_{split}2017.json").write_text(json.dumps(content))


def write_standins(root):
    for name, other in (("cifar10", "test"), ("imagenet", "val")):
        write_part(root, f"{name}/train", 60)
        write_part(root, f"{name}/{other}", 12)
    resized = ("lsun_resize", "imagenet_resize", "lsun_fix", "imagenet_fix")
    for name in ("cifar100", "svhn", "dtd", *resized):
        write_part(root, f"{name}/test", 12)
    for name in ("pacs", "vlcs", "my_data"):
        for domain in ("east", "north", "west"):
            write_part(root, f"{name}/{domain}", 21, domain=domain)
    write_part(root, "overlapping/train", 60)
    (root / "overlapping/test.parquet").write_bytes((root / "cifar10/test.parquet").read_bytes())
    (root / "overlapping/train-2.parquet").write_bytes((root / "cifar10/test.parquet").read_bytes())
    write_coco(root)
    return root
