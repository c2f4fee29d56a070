"""Keeping a trial's test and OOD images from its pretraining and its starting weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from raysweep.data.catalog import is_benchmark
from raysweep.data.copies import SIGNATURE_BYTES, ImageHashes
from raysweep.data.dataset import Dataset
from raysweep.data.splits import ImageSet, Splits
from raysweep.errors import InputError
from raysweep.store import Store
from raysweep.store.records import History

# Public sets share the odd image by accident. More than this share means the wrong data.
TOLERATED_OVERLAP = 0.01
# The looks of a benchmark as large as ImageNet would take 340 MB of every store.
MOST_SIGNATURES = 200_000


@dataclass(frozen=True)
class Pretraining:
    """The images of some stages, which do not depend on the classifier's data."""

    cause: str
    train: ImageSet
    val: ImageSet | None
    classes: tuple[str, ...]
    is_benchmark: bool

    @classmethod
    def of(cls, source: str, data: Splits) -> "Pretraining":
        cause = f"pretrain.source={source}"
        return cls(cause, data.train, data.val, data.classes, data.is_benchmark)


class _Part(NamedTuple):
    """Images that a backbone should not have seen."""

    name: str
    dataset: Dataset
    rows: np.ndarray
    is_benchmark: bool
    only_validates: bool = False


@lru_cache(maxsize=64)  # a sweep asks once for each trial
def checked_pretraining(
    pretraining: Pretraining, data: Splits, can_change: bool
) -> tuple[ImageSet, tuple[str, ...]]:
    """Its training images without the odd one that `data` must keep unseen, and notes."""
    _refuse_withheld(pretraining.cause, pretraining.classes, data)
    train, dataset, notes = pretraining.train, pretraining.train.dataset, []
    assert dataset
    rows = np.concatenate([images.rows for images in (train, pretraining.val) if images])
    seen = cache(partial(dataset.hashes, rows))
    for part in _parts(data):
        by_look = not (part.is_benchmark and pretraining.is_benchmark)
        hashes = part.dataset.hashes(part.rows, by_look)
        found = hashes.among(seen(by_look))
        if can_change and by_look and not part.only_validates and _is_odd_one(found):
            copies = dataset.hashes(train.rows, by_look).among(hashes)
            train = train.take(np.flatnonzero(~copies))
            notes.append(f"Copies of {part.name} left out of {pretraining.cause}: {copies.sum()}")
        else:
            notes += _judge(pretraining.cause, part, found, tolerates=not by_look)
    return train, tuple(notes)


@lru_cache(maxsize=64)
def checked_weights(name: str, history: History, data: Splits, store: Store | None) -> list[str]:
    """Notes on what the weights have trained on. Raises InputError if that is a leak."""
    cause = f"model.weights={name}"
    _refuse_withheld(cause, history.classes, data)
    if not history.images:
        return []
    digests = b"".join(digests for _, digests in history.images)
    looks = b"".join(_stored_signatures(*images, store) for images in history.images)
    signatures = np.frombuffer(looks, np.uint8).reshape(-1, SIGNATURE_BYTES)
    seen, notes = ImageHashes(np.frombuffer(digests, "<u8"), signatures), []
    for part in _parts(data):
        found = part.dataset.hashes(part.rows, by_look=bool(looks)).among(seen)
        notes += _judge(cause, part, found, tolerates=part.is_benchmark)
    return notes


def _stored_signatures(fingerprint: str, digests: bytes, store: Store | None) -> bytes:
    looks = store.signatures(fingerprint) if store else b""
    if looks and len(looks) != len(digests) // 8 * SIGNATURE_BYTES:
        raise InputError(f"{store}/images/{fingerprint}.looks is damaged. Restore or delete it.")
    return looks


def record_training(data: Splits, start: History, store: Store) -> None:
    """Store what a stage has trained on, for the trials that will start from its weights."""
    images = data.train
    for fingerprint, digests in (*start.images, (images.fingerprint, images.digests.tobytes())):
        store.save_digests(fingerprint, digests)
    is_too_large = data.is_benchmark and len(images) > MOST_SIGNATURES
    if images.dataset and not (is_too_large or store.has_signatures(images.fingerprint)):
        signatures = images.dataset.hashes(images.rows, by_look=True).signatures
        store.save_signatures(images.fingerprint, signatures.tobytes())


def _parts(data: Splits) -> list[_Part]:
    source, parts = data.train.dataset, []
    assert source
    for name in data.target:  # all of it, even if only a part is tested
        rows = np.flatnonzero(source.index.domain.among(name))
        parts.append(_Part(f"the target domain {name}", source, rows, data.is_benchmark))
    test = None if data.target else data.test
    named = (
        ("the test set", test),
        *data.ood.items(),
        *data.ood_val.items(),
        ("validation", data.val),
    )
    for name, images in named:
        if images and (dataset := images.dataset):
            is_public = data.is_benchmark if dataset is source else is_benchmark(dataset.name)
            parts.append(_Part(name, dataset, images.rows, is_public, images is data.val))
    for name in data.withheld:
        rows = np.flatnonzero(source.index.label.among(name))
        parts.append(_Part(f"the withheld class {name}", source, rows, data.is_benchmark))
    return parts


def _is_odd_one(found: np.ndarray) -> bool:
    return 0 < found.mean() <= TOLERATED_OVERLAP


def _judge(cause: str, part: _Part, found: np.ndarray, tolerates: bool) -> list[str]:
    if not found.any():
        return []
    fact = f"{cause} has seen {found.sum()} of the {len(found)} images of {part.name}"
    if part.only_validates:
        return [f"{fact}, which flatters it"]
    if tolerates and _is_odd_one(found):
        return [fact]
    (example,) = part.dataset.names(part.rows[found][:1])
    raise InputError(
        f"{fact}, such as {example}, which would then not be unseen. "
        "Pretrain on other data, or with pretrain.source=same."
    )


def _refuse_withheld(cause: str, classes: Sequence[str], data: Splits) -> None:
    learnt = {name.casefold() for name in classes}
    for name in data.withheld:
        if name.casefold() in learnt:
            raise InputError(
                f"{cause} has learnt the class {name}, which would then not be unknown. "
                "Pretrain on other data, or with pretrain.source=same."
            )
