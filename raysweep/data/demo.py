"""Small datasets for `--demo`, drawn from images that our dependencies ship.

The handwritten digits are scikit-learn's copy of the UCI set by E. Alpaydin and C. Kaynak, the
photographs are its two sample images, and the fonts are OpenCV's.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from string import ascii_uppercase
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from raysweep.data.catalog import PACS_DOMAINS
from raysweep.data.readers.base import Reading, Sample
from raysweep.data.readers.coco import Annotations
from raysweep.hashing import derive_seed, digest

SIDE = 32
FONTS = (cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_COMPLEX)


@dataclass(frozen=True)
class DemoReader:
    name: str
    files = (__file__,)

    @property
    def reading(self) -> Reading:
        return Reading(f"generated ({self.name})")

    def samples(self) -> Iterator[Sample]:
        return DRAWINGS[self.name](np.random.default_rng(derive_seed(self.name)))


class DemoObjects(DemoReader):
    def annotations(self) -> Annotations:
        pictures = _pictures_of_objects()
        categories = [{"id": n, "name": str(n)} for n in range(2)]
        images = [{"id": n, "height": 2 * SIDE, "width": 2 * SIDE} for n in range(len(pictures))]
        objects = [own for _, own in pictures]
        return Annotations(categories, images, objects, digest(objects))


def demo_reader(name: str) -> DemoReader:
    return DemoObjects(name) if name == "demo_objects" else DemoReader(name)


def _objects(rng: Generator) -> Iterator[Sample]:
    for row, (image, _) in enumerate(_pictures_of_objects()):
        yield Sample(str(row), image, split="train" if row % 4 else "test")


@cache
def _pictures_of_objects() -> list[tuple[np.ndarray, list[dict[str, Any]]]]:
    """A handwritten 0 or 1 in two quarters of each picture, with COCO's annotations."""
    rng, pictures = np.random.default_rng(0), []
    digits = iter([(mask, int(label)) for mask, label in _handwriting() if label in "01"])
    for row in range(64):
        ink, objects = np.zeros((2 * SIDE, 2 * SIDE)), []
        for quarter in rng.permutation(4)[:2].tolist():
            (mask, label), top, left = next(digits), quarter // 2 * SIDE, quarter % 2 * SIDE
            ink[top : top + SIDE, left : left + SIDE] = mask
            hull = cv2.convexHull(
                (np.argwhere(mask > 0.3)[:, ::-1] + np.array([left, top])).astype(np.int32)
            )
            shape = {
                "segmentation": [hull.ravel().tolist()],
                "bbox": list(cv2.boundingRect(hull)),
                "area": cv2.contourArea(hull),
            }
            objects.append(
                {
                    "id": 4 * row + quarter + 1,
                    "image_id": row,
                    "category_id": label,
                    "iscrowd": 0,
                    **shape,
                }
            )
        pictures.append((_on_colour(ink, rng), objects))
    return pictures


def _digits(rng: Generator) -> Iterator[Sample]:
    for row, (mask, label) in enumerate(_handwriting()):
        split = "test" if row % 6 == 0 else "val" if row % 6 == 1 else "train"
        yield Sample(str(row), _on_photo(mask, rng), label, split=split)


def _domains(rng: Generator) -> Iterator[Sample]:
    for row, (mask, label) in enumerate(_handwriting()[:1200]):
        match domain := PACS_DOMAINS[rng.integers(4)]:
            case "art_painting":
                image = _on_colour(mask, rng)
            case "sketch":
                edges = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
                image = _on_colour(np.minimum(2.5 * edges, 1), rng)
            case "photo":
                image = _on_photo(mask, rng)
            case _:
                image = _on_colour(_glyph(label, rng), rng)
        yield Sample(str(row), image, label, domain)


def _glyphs(alphabet: str, count: int) -> Callable[[Generator], Iterator[Sample]]:
    def draw(rng: Generator) -> Iterator[Sample]:
        for row in range(count):
            letter = alphabet[row % len(alphabet)]
            paint = _on_photo if rng.random() < 0.7 else _on_colour
            yield Sample(str(row), paint(_coarse(_glyph(letter, rng)), rng), letter)

    return draw


def _scribbles(rng: Generator) -> Iterator[Sample]:
    for row in range(200):
        mask = np.zeros((SIDE, SIDE), np.uint8)
        cv2.polylines(mask, [rng.integers(3, SIDE - 3, (4, 2), np.int32)], False, 255, 3)
        yield Sample(str(row), _on_photo(_coarse(mask / 255), rng))


DRAWINGS = {
    "demo_digits": _digits,
    "demo_domains": _domains,
    "demo_capitals": _glyphs(ascii_uppercase, 780),
    "demo_letters": _glyphs("acefhkmnrtuvwxy", 200),
    "demo_symbols": _glyphs("#%&*+=?<>~", 200),
    "demo_objects": _objects,
    "demo_scribbles": _scribbles,
}


@cache
def _handwriting() -> list[tuple[np.ndarray, str]]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    masks = (
        cv2.resize(image / 16, (24, 24), interpolation=cv2.INTER_CUBIC) for image in digits.images
    )
    return [
        (np.pad(mask.clip(0, 1), 4), str(label))
        for mask, label in zip(masks, digits.target, strict=True)
    ]


@cache
def _photos() -> list[np.ndarray]:
    from sklearn.datasets import load_sample_images

    return load_sample_images().images


def _glyph(character: str, rng: Generator) -> np.ndarray:
    font, scale, weight = (
        FONTS[rng.integers(len(FONTS))],
        rng.uniform(0.9, 1.15),
        int(rng.integers(2, 4)),
    )
    (width, height), _ = cv2.getTextSize(character, font, scale, weight)
    x, y = rng.integers(-2, 3, 2).tolist()
    mask = np.zeros((SIDE, SIDE), np.uint8)
    origin = ((SIDE - width) // 2 + x, (SIDE + height) // 2 + y - 2)
    cv2.putText(mask, character, origin, font, scale, 255, weight, cv2.LINE_AA)
    return mask / 255


def _coarse(mask: np.ndarray) -> np.ndarray:
    """Blurred like the handwriting, and fainter: a tiny network is surest of the boldest ink."""
    small = cv2.resize(mask, (10, 10), interpolation=cv2.INTER_AREA)
    return 0.6 * cv2.resize(small, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC).clip(0, 1)


def _scene(rng: Generator) -> np.ndarray:
    photo = _photos()[rng.integers(2)]
    side = rng.integers(SIDE, 4 * SIDE)
    top, left = rng.integers(np.array(photo.shape[:2]) - side)
    crop = photo[top : top + side, left : left + side]
    return cv2.resize(crop, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def _on_photo(mask: np.ndarray, rng: Generator) -> np.ndarray:
    return _paint(mask, 0.3 * _scene(rng), rng)


def _on_colour(mask: np.ndarray, rng: Generator) -> np.ndarray:
    return _paint(mask, rng.uniform(0, 90, 3), rng)


def _paint(mask: np.ndarray, background: np.ndarray, rng: Generator) -> np.ndarray:
    ink = mask[:, :, None]
    return (ink * rng.uniform(170, 255, 3) + (1 - ink) * background).astype(np.uint8)
