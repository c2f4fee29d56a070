"""Images with COCO's instance annotations. Its val images are our test set."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from raysweep.data.readers.base import Sample, split_in_name
from raysweep.errors import InputError
from raysweep.hashing import digest


@dataclass(frozen=True, eq=False)
class Annotations:
    """COCO's own dicts. `images` and `objects` have an element for each row of the dataset."""

    categories: list[dict[str, Any]]
    images: list[dict[str, Any]]
    objects: list[list[dict[str, Any]]]
    fingerprint: str


@dataclass(frozen=True)
class CocoReader:
    """`instances_train2017.json` goes with the folder `train2017`, or with `train.parquet`."""

    root: Path
    lists: Sequence[Path]
    layout = "COCO instances"

    @property
    def files(self) -> list[str]:
        places = [self._images_of(file) for file in self.lists]
        images = (
            path
            for place in places
            for path in (sorted(place.iterdir()) if place.is_dir() else [place])
        )
        return [str(path) for path in (*self.lists, *images)]

    def samples(self) -> Iterator[Sample]:
        for file, content in zip(self.lists, self._contents, strict=True):
            split, place = (
                "train" if split_in_name(file) == "train" else "test",
                self._images_of(file),
            )
            stored = _parquet_images(place) if place.is_file() else {}
            for image in content["images"]:
                name = str(place / image["file_name"])
                yield Sample(name, stored.get(image["id"], b"") if stored else name, split=split)

    def annotations(self) -> Annotations:
        images, objects = [], []
        for content in self._contents:
            by_image = defaultdict(list)
            for annotation in content["annotations"]:
                by_image[annotation["image_id"]].append({"iscrowd": 0} | annotation)
            images += content["images"]
            objects += [by_image[image["id"]] for image in content["images"]]
        fingerprint = digest([file.read_bytes() for file in self.lists])
        return Annotations(self._contents[0]["categories"], images, objects, fingerprint)

    @cached_property
    def _contents(self) -> list[dict[str, Any]]:
        try:
            return [json.loads(file.read_bytes()) for file in self.lists]
        except ValueError as error:
            raise InputError(f"The annotations in {self.root} are not JSON: {error}") from None

    def _images_of(self, file: Path) -> Path:
        folder = self.root / file.stem.removeprefix("instances_")
        return folder if folder.is_dir() else self.root / f"{split_in_name(file)}.parquet"


def _parquet_images(file: Path) -> dict[int, bytes]:
    import pyarrow.parquet as pq

    rows = pq.read_table(file, columns=["image_id", "image"]).to_pylist()
    return {row["image_id"]: row["image"]["bytes"] for row in rows}
