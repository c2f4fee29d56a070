"""Images with COCO's instance annotations. With no test annotations, val is our test set."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from raysweep.data.readers.base import Reading, Sample
from raysweep.data.readers.manifest import split_of_file
from raysweep.data.readers.tree import Tree
from raysweep.data.readers.unused import Unused
from raysweep.errors import InputError
from raysweep.hashing import digest

ROBOFLOW = "_annotations.coco.json"


def is_coco(name: str) -> bool:
    return bool(re.search(r"(^|/)instances_[^/]*\.json$", name)) or name.endswith(ROBOFLOW)


@dataclass(frozen=True, eq=False)
class Annotations:
    """COCO's own dicts. `images` and `objects` have an element for each row of the dataset."""

    categories: list[dict[str, Any]]
    images: list[dict[str, Any]]
    objects: list[list[dict[str, Any]]]
    fingerprint: str


@dataclass(frozen=True)
class Part:
    annotations: Path
    images: Path  # a folder, or a Parquet file
    split: str


@dataclass(frozen=True)
class CocoReader:
    parts: list[Part]
    reading: Reading

    @classmethod
    def of(cls, files: Mapping[str, Path], tree: Tree, unused: Unused) -> "CocoReader":
        places = {name: _images_of(name, file, tree) for name, file in sorted(files.items())}
        found = {name: place for name, place in places.items() if place}
        if not found:
            name = min(files)
            folder = files[name].stem.removeprefix("instances_")
            raise InputError(f"{tree.root} has {name}, but no folder {folder} with its images.")
        unused.add("its images are not there", *(name for name in places if name not in found))
        splits = {name: split_of_file(name) or "test" for name in found}
        if "test" not in splits.values():
            splits = {name: "test" if own == "val" else own for name, own in splits.items()}
        parts = [Part(files[name], place, splits[name]) for name, place in found.items()]
        used = [f"{name}: {splits[name]}, from {place.name}" for name, place in found.items()]
        return cls(parts, Reading("COCO instances", used, unused.notes()))

    @property
    def files(self) -> list[str]:
        files = [part.annotations for part in self.parts]
        for part in self.parts:
            files += sorted(part.images.iterdir()) if part.images.is_dir() else [part.images]
        return list(map(str, files))

    def samples(self) -> Iterator[Sample]:
        for part, content in zip(self.parts, self._contents, strict=True):
            stored = _parquet_images(part.images) if part.images.is_file() else {}
            for image in content["images"]:
                name = str(part.images / image["file_name"])
                yield Sample(
                    name, stored.get(image["id"], b"") if stored else name, split=part.split
                )

    def annotations(self) -> Annotations:
        images, objects = [], []
        for content in self._contents:
            by_image = defaultdict(list)
            for annotation in content["annotations"]:
                by_image[annotation["image_id"]].append({"iscrowd": 0} | annotation)
            images += content["images"]
            objects += [by_image[image["id"]] for image in content["images"]]
        fingerprint = digest([part.annotations.read_bytes() for part in self.parts])
        return Annotations(self._contents[0]["categories"], images, objects, fingerprint)

    @cached_property
    def _contents(self) -> list[dict[str, Any]]:
        return [_parse(part.annotations) for part in self.parts]


def _parse(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"The annotations in {file} are not JSON: {error}") from None
    if not (
        isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys()
    ):
        raise InputError(f"{file} lacks COCO's images, annotations or categories.")
    return content


def _images_of(name: str, file: Path, tree: Tree) -> Path | None:
    """`instances_train2017.json` goes with a folder `train2017`, or with `train.parquet`."""
    if name.endswith(ROBOFLOW):
        return file.parent
    wanted = file.stem.removeprefix("instances_")
    folders = [Path(files[0]).parent for files in tree.images.values()]
    named = (folder for folder in folders if folder.name == wanted)
    packed = tree.others.get(f"{split_of_file(name)}.parquet")
    return min(named, key=lambda own: len(own.parts), default=Path(packed) if packed else None)


def _parquet_images(file: Path) -> dict[int, bytes]:
    import pyarrow.parquet as pq

    rows = pq.read_table(file, columns=["image_id", "image"]).to_pylist()
    return {row["image_id"]: row["image"]["bytes"] for row in rows}
