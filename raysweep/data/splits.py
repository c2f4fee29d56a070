"""Which images a trial trains on, selects on and reports on."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from raysweep.data.dataset import REVISION, Dataset
from raysweep.data.depth import FULL_DEPTH
from raysweep.data.index import Index
from raysweep.data.pixels import Pixels
from raysweep.data.readers.coco import Annotations
from raysweep.data.sampling import held_out, limited, limited_with_every_class, long_tailed
from raysweep.data.settings import WITHHELD, DataSettings
from raysweep.errors import InputError, unknown
from raysweep.hashing import digest


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Some rows of a decoded dataset. The arrays have one element for each image."""

    pixels: Pixels
    rows: np.ndarray
    digests: np.ndarray
    labels: np.ndarray  # positions in `Splits.classes`, or -1
    domains: np.ndarray  # positions in `domain_names`
    domain_names: tuple[str, ...] = ("",)
    annotations: Annotations | None = None  # of the whole dataset, by row
    dataset: Dataset | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def largest_domain(self) -> int:
        """Its image count, which sets the length of an epoch."""
        return int(np.bincount(self.domains).max())

    @cached_property
    def fingerprint(self) -> str:
        content = [values.tobytes() for values in (self.digests, self.labels, self.domains)]
        objects = self.annotations and self.annotations.fingerprint
        decoding = self.pixels.name
        if self.dataset and self.dataset.bits != FULL_DEPTH:
            decoding += f"-{self.dataset.bits}-bit"
        return digest(REVISION, content, objects, self.domain_names, decoding)

    @cached_property
    def pooled(self) -> "ImageSet":
        return replace(self, domains=np.zeros_like(self.domains), domain_names=("",))

    def take(self, positions: np.ndarray) -> "ImageSet":
        columns = ("rows", "digests", "labels", "domains")
        return replace(self, **{name: getattr(self, name)[positions] for name in columns})

    def shared_with(self, other: "ImageSet") -> int:
        """How many of these images are also in `other`."""
        return int(np.isin(self.digests, other.digests).sum())


@dataclass(frozen=True, eq=False)
class Splits:
    classes: tuple[str, ...]
    size: int
    train: ImageSet
    val: ImageSet | None = None
    test: ImageSet | None = None
    ood: dict[str, ImageSet] = field(default_factory=dict)
    ood_val: dict[str, ImageSet] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what a reader of the results must know about the data
    target: tuple[str, ...] = ()  # the source's domains that are held out
    withheld: tuple[str, ...] = ()  # the source's classes that serve as OOD sets
    is_benchmark: bool = False
    bits: int = FULL_DEPTH  # the depth at which the source's 16-bit images are read

    def sets(self) -> dict[str, ImageSet]:
        named = {"train": self.train, "val": self.val, "test": self.test}
        named |= {f"ood/{name}": images for name, images in self.ood.items()}
        named |= {f"ood_val/{name}": images for name, images in self.ood_val.items()}
        return {name: images for name, images in named.items() if images}

    def how_read(self) -> list[str]:
        """The source's layout, and what each of its tables gave."""
        assert self.train.dataset
        reading = self.train.dataset.reader.reading
        return [reading.layout, *reading.used]

    def fingerprints(self) -> dict[str, str]:
        return {name: images.fingerprint for name, images in self.sets().items()}


def partition(
    dataset: Dataset, settings: DataSettings, only_labelled: bool
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Masks of train, val, test and each withheld class's images, and notes on any left out."""
    index = dataset.index if settings.benchmark else dataset.index_with_copies
    sources, tested = _domains(dataset, settings)
    withheld = withheld_classes(dataset, settings)
    usable = np.ones(len(index), bool)
    notes: list[str] = []
    if only_labelled and index.label.present() != [""]:
        usable, notes = _labelled(dataset, settings.target)
    given = {name: index.split.among(name) & usable for name in ("train", "val", "test", "")}
    if given[""].any() and (usable & ~given[""]).any():
        raise InputError(
            f"In {dataset.name}, {dataset.names(np.flatnonzero(given[''])[:1])[0]} has no split "
            "although other images do. Give every image a split, or none."
        )

    train, test = given["train"] | given[""], given["test"]
    if settings.target and settings.target_part == "all":
        test = tested & usable
    elif not test.any():
        # The two sides apart, so that the target's images have no say in the sources' split.
        for part in (sources, tested & ~sources):
            test = test | held_out(index, train & part, settings.test_fraction)
        train = train & ~test
    test = test & tested
    train, val = train & sources, given["val"] & sources
    if settings.target:
        apart = ~_in_groups_of(index, test)
        if (train & ~apart).sum() > train.sum() / 2:
            raise InputError(
                f"Most of {dataset.name}'s source images are in groups that the target has too. "
                "If each domain numbers its own groups, put the domain in their names."
            )
        train, val = train & apart, val & apart
    if settings.val_fraction == 0:
        val = np.zeros_like(val)

    if not settings.benchmark:
        unseen, kind = (tested, "target") if settings.target else (test, "test")
        leaked = (train | val) & _copies_of(index, unseen)
        train, val = train & ~leaked, val & ~leaked
        validated = train & _copies_of(index, val)
        train = train & ~validated
        notes += [
            f"Copies of {name} images left out of training: {mask.sum()}"
            for name, mask in ((kind, leaked), ("validation", validated))
            if mask.any()
        ]

    limit_training = limited_with_every_class if only_labelled else limited
    train = long_tailed(index, limit_training(index, train, settings.limit), settings.imbalance)
    if settings.val_fraction:
        lacking = ~np.isin(index.domain.codes, index.domain.codes[val])
        made = held_out(index, train & lacking, settings.val_fraction)
        train, val = train & ~made, limited(index, val, settings.limit) | made

    known = ~index.label.among(*withheld)
    masks = {"train": train & known, "val": val & known}
    masks["test"] = limited(index, test & known, settings.limit)
    for name in withheld:
        part = test if WITHHELD + name in settings.ood else val
        masks[WITHHELD + name] = limited(index, part & index.label.among(name), settings.limit)
    return masks, notes


def _labelled(dataset: Dataset, target: tuple[str, ...]) -> tuple[np.ndarray, list[str]]:
    """A mask of the images that have a class, and a note for each split that has others."""
    index, notes = dataset.index, []
    unlabelled = index.label.among("")
    if target and unlabelled[index.domain.among(*target)].all():
        raise InputError(f"No image of the target domain, {target[0]}, has a class to test on.")
    for split in index.split.present(unlabelled):
        rows = np.flatnonzero(unlabelled & index.split.among(split))
        kind, example = f"{split} images".strip(), Path(dataset.names(rows[:1])[0]).name
        note = f"{len(rows):,} {kind} without a class are left out, such as {example}"
        if split in ("val", "test") and len(rows) == index.split.among(split).sum():
            note += f". The {split} set is taken from the training images"
        notes.append(note)
    return ~unlabelled, notes


def evaluation_part(index: Index) -> np.ndarray:
    """The images that stand for a dataset as an OOD set: its test split if it has one."""
    parts = (index.split.among("test"), index.split.among("val"), np.ones(len(index), bool))
    return next(part for part in parts if part.any())


def at_source_depth(ood: Dataset, source: Dataset, settings: DataSettings) -> Dataset:
    """An OOD set read as the source is, since its sensor is probably the same."""
    if settings.bits:
        return ood.at_depth(settings.bits)
    # A set that fills all 16 bits is not from a sensor that has fewer.
    return ood if ood.bits_used == FULL_DEPTH else ood.at_depth(source.bits_used)


def depth_notes(datasets: Iterable[Dataset]) -> list[str]:
    notes = {}
    for dataset in datasets:
        if dataset.bits_used and dataset.bits < FULL_DEPTH:
            note = f"The 16-bit images of {dataset.name} are read as {dataset.bits}-bit"
            if dataset.bits_used > dataset.bits:
                note += f", which clips them. Set data.bits={dataset.bits_used} to avoid that"
            notes[dataset.name] = note
    return list(notes.values())


def _domains(dataset: Dataset, settings: DataSettings) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the domains to train on and to test on."""
    domain = dataset.index.domain
    names = [name for name in domain.present() if name]
    for name in (*settings.target, *settings.domains):
        if name not in names:
            raise unknown(f"domain of {dataset.name},", name, names)
    if both := set(settings.target) & set(settings.domains):
        raise InputError(f"{both.pop()} is in both data.domains and data.target.")
    target = domain.among(*settings.target)
    sources = domain.among(*settings.domains) if settings.domains else ~target
    return sources, target if settings.target else sources


def withheld_classes(dataset: Dataset, settings: DataSettings) -> list[str]:
    sets = (*settings.ood, *settings.ood_val)
    names = [name.removeprefix(WITHHELD) for name in sets if name.startswith(WITHHELD)]
    for name in names:
        if name not in (classes := dataset.index.label.present()):
            raise unknown(f"class of {dataset.name},", name, classes)
    return names


def _copies_of(index: Index, mask: np.ndarray) -> np.ndarray:
    return np.isin(index.copies, index.copies[mask])


def _in_groups_of(index: Index, mask: np.ndarray) -> np.ndarray:
    return np.isin(index.group.codes, index.group.codes[mask]) & ~index.group.among("")
