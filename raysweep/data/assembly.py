"""Decoding a trial's image sets, refusing leaks, and noting what a reader should know."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from raysweep.data.catalog import is_benchmark
from raysweep.data.dataset import Dataset
from raysweep.data.index import Column
from raysweep.data.plausibility import check_labels, check_shared_classes, misread
from raysweep.data.readers.settings import AUTOMATIC, ReadSettings
from raysweep.data.sampling import canonical, limited
from raysweep.data.settings import WITHHELD, DataSettings
from raysweep.data.splits import (
    ImageSet,
    Splits,
    at_source_depth,
    depth_notes,
    evaluation_part,
    partition,
    withheld_classes,
)
from raysweep.errors import Ambiguous, InputError
from raysweep.settings import Names

PAIRS = ("val", "train"), ("test", "train"), ("test", "val")
Masks = Mapping[str, tuple[Dataset, np.ndarray]]


Opener = Callable[[str, ReadSettings], Dataset]
# What a stage needs of its data. Pretraining on a classifier's own images needs no labels, but
# must leave out the same unlabelled images, or else its splits would differ from the classifier's.
Use = Literal["labels", "labelled images", "images"]


def assemble(open_dataset: Opener, settings: DataSettings, use: Use) -> Splits:
    source = open_dataset(settings.source, settings).at_depth(settings.bits)
    settings = _resolved(settings, source)
    _check_ood_names(settings)
    if use == "labels":
        check_labels(source)
    parts, notes = partition(source, settings, only_labelled=use != "images")
    masks = {name: (source, mask) for name, mask in parts.items()}
    if not parts["train"].any():
        if not source.index.split.among("train", "").any():
            found = " and ".join(source.index.split.present())
            raise misread(
                source, f"{source.name} has no images left to train on, only {found} images."
            )
        hint = "If they only look alike, set data.benchmark=true" if notes else ""
        sentences = f"{source.name} has no images left to train on", *notes, hint
        raise InputError(". ".join(filter(None, sentences)) + ".")

    notes += _add_ood_sets(masks, open_dataset, settings)
    classes = _classes(source, masks) if use == "labels" else ()
    sets, unreadable = _decode(masks, classes, settings)
    _check_sizes(sets, settings)
    notes += unreadable + _shared_groups(source, masks, bool(settings.target)) + _overlaps(sets)
    notes += depth_notes(dataset for dataset, _ in masks.values())
    for dataset in dict.fromkeys(dataset for dataset, _ in masks.values()):
        notes += [f"{set_name(dataset.name)}: {note}" for note in dataset.reader.reading.unused]
    return Splits(
        classes,
        settings.size,
        sets["train"],
        sets["val"] or None,
        sets["test"] or None,
        ood={set_name(name): sets["ood:" + name] for name in settings.ood},
        ood_val={set_name(name): sets["ood:" + name] for name in settings.ood_val},
        notes=tuple(notes),
        target=settings.target,
        withheld=tuple(withheld_classes(source, settings)),
        is_benchmark=bool(settings.benchmark),
        bits=settings.bits or source.bits,
    )


def domains_named(names: Sequence[str], dataset: Dataset) -> list[str]:
    """`names`, where a comma or the word None may be part of a domain's name."""
    domain = dataset.index.domain
    if [name.lower() for name in names] == ["none"] and not domain.has(names[0]):
        return []
    return domain.rejoined(names)


def _resolved(settings: DataSettings, source: Dataset) -> DataSettings:
    """With nothing left open, and names as the source spells them."""
    label, domain = source.index.label, source.index.domain
    return replace(
        settings,
        benchmark=is_benchmark(source.name) if settings.benchmark is None else settings.benchmark,
        target=Names(tuple(map(domain.spelling, settings.target))),
        domains=Names(tuple(map(domain.spelling, domains_named(settings.domains, source)))),
        ood=_with_classes_spelled(settings.ood, label),
        ood_val=_with_classes_spelled(settings.ood_val, label),
    )


def _with_classes_spelled(sets: Sequence[str], label: Column) -> tuple[str, ...]:
    return tuple(
        WITHHELD + label.spelling(name.removeprefix(WITHHELD))
        if name.startswith(WITHHELD)
        else name
        for name in label.rejoined(sets, WITHHELD)
    )


def set_name(source: str) -> str:
    """What an OOD set is called in metric names."""
    return source if source.startswith(WITHHELD) else Path(source).name.removesuffix(".parquet")


def _check_ood_names(settings: DataSettings) -> None:
    if both := set(settings.ood) & set(settings.ood_val):
        raise InputError(
            f"{both.pop()} is in both data.ood and data.ood_val. A set that selects the settings "
            "cannot also judge them: choose another for data.ood_val."
        )
    for sources in (settings.ood, settings.ood_val):
        names = ["mean", *map(set_name, sources)]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise InputError(f"Two OOD results would be called {repeated.pop()!r}. Rename one set.")


def _add_ood_sets(
    masks: dict[str, tuple[Dataset, np.ndarray]],
    open_dataset: Opener,
    settings: DataSettings,
) -> list[str]:
    """Add each as `ood:NAME`, and say what was left out of them."""
    source, notes, reported = masks["train"][0], [], [masks["test"]]
    everything = source, np.ones(len(source.index), bool)
    for name in (*settings.ood, *settings.ood_val):
        if name.startswith(WITHHELD):
            dataset, mask = masks.pop(name)
        else:
            dataset = at_source_depth(_open_ood_set(name, open_dataset), source, settings)
            mask = evaluation_part(dataset.index)
            known = _copies(dataset, mask, [everything], settings)
            if known.sum() > mask.sum() / 2:
                raise InputError(
                    f"The OOD set {name} holds the images of data.source, {source.name}. "
                    "Choose another, or none, with data.ood and data.ood_val."
                )
            if known.any() and not _are_benchmarks(settings, dataset, source):
                mask = mask & ~known
                notes.append(f"Copies of data.source's images left out of {name}: {known.sum()}")
        if name in settings.ood:
            reported.append((dataset, mask))
        else:  # search must not see test images, and public sets do share a few
            shared = _copies(dataset, mask, reported, settings)
            if shared.sum() > mask.sum() / 2:
                raise InputError(
                    f"data.ood_val={name} holds the same images as a set that is reported. "
                    "Choose another for data.ood_val."
                )
            mask = mask & ~shared
        masks["ood:" + name] = dataset, limited(dataset.index, mask, settings.limit)
    return notes


def _open_ood_set(name: str, open_dataset: Opener) -> Dataset:
    try:
        return open_dataset(name, AUTOMATIC)
    except Ambiguous as error:
        raise InputError(
            f"{error}\nBut those settings are for data.source, and {name} is an OOD set. "
            "Give the path of one table, or of the folder that holds only its images."
        ) from None


def _copies(
    dataset: Dataset,
    mask: np.ndarray,
    others: Sequence[tuple[Dataset, np.ndarray]],
    settings: DataSettings,
) -> np.ndarray:
    """The part of `mask` that has a copy in `others`."""
    found = np.zeros_like(mask)
    for other, part in others:
        by_look = not _are_benchmarks(settings, dataset, other)
        theirs = other.hashes(np.flatnonzero(part), by_look)
        found[mask] |= dataset.hashes(np.flatnonzero(mask), by_look).among(theirs)
    return found


def _are_benchmarks(settings: DataSettings, *datasets: Dataset) -> bool:
    return all(
        settings.benchmark if dataset.name == settings.source else is_benchmark(dataset.name)
        for dataset in datasets
    )


def _classes(source: Dataset, masks: Masks) -> tuple[str, ...]:
    train, val, test = (masks[name][1] for name in ("train", "val", "test"))
    if len(classes := source.index.label.present(train | val)) < 2:
        raise InputError(f"{source.name} has only one class to train on, {classes[0]!r}.")
    check_shared_classes(source, train, val, test)
    return tuple(classes)


def _decode(
    masks: Masks, classes: Sequence[str], settings: DataSettings
) -> tuple[dict[str, ImageSet], list[str]]:
    """Each mask's readable images, and a note for each set that lost some."""
    decoded, unreadable = {}, {}
    for dataset in dict.fromkeys(dataset for dataset, _ in masks.values()):
        used = np.any([mask for owner, mask in masks.values() if owner is dataset], axis=0)
        decoded[dataset] = dataset.decode(np.flatnonzero(used), settings.stored_side, settings.fit)
        if len(rows := decoded[dataset][1]):
            unreadable[dataset] = dict(zip(rows.tolist(), dataset.faults(rows), strict=True))
    if unreadable and not settings.skip_unreadable:
        names = [name for by_row in unreadable.values() for name in by_row.values()]
        raise InputError(
            "\n  ".join([f"{len(names)} images cannot be read:", *names])
            + "\nReplace them, or go on without them: --set data.skip_unreadable=true"
        )

    sets, notes = {}, []
    positions = {name: position for position, name in enumerate(classes)}
    for name, (dataset, mask) in masks.items():
        index, (pixels, bad) = dataset.index, decoded[dataset]
        rows = canonical(index, mask)
        if len(lost := rows[np.isin(rows, bad)]):
            skipped = ", ".join(unreadable[dataset][row] for row in lost.tolist())
            used_of_all = f"{len(rows) - len(lost)} of {len(rows)}"
            notes.append(f"{name}: {used_of_all} images used; skipped as unreadable: {skipped}")
            rows = rows[~np.isin(rows, bad)]
        known = {} if name.startswith("ood:") else positions
        labels = np.array([known.get(label, -1) for label in index.label.names.tolist()])
        domains = np.unique(index.domain.codes[rows], return_inverse=True)[1]
        sets[name] = ImageSet(
            pixels,
            rows,
            index.digests[rows],
            labels[index.label.codes[rows]],
            domains,
            tuple(index.domain.present(rows)),
            dataset=dataset,
        )
    return sets, notes


def _check_sizes(sets: Mapping[str, ImageSet], settings: DataSettings) -> None:
    if not sets["train"]:
        raise InputError(f"None of the training images of {settings.source} can be read.")
    for key, names, partner in (
        ("ood", settings.ood, "test"),
        ("ood_val", settings.ood_val, "val"),
    ):
        for name in names:
            if not sets["ood:" + name]:
                raise InputError(f"data.{key}: no images of {name} are left. Raise data.limit.")
            if not sets[partner]:
                raise InputError(
                    f"data.{key} needs {partner} images to compare with, and there are none. "
                    f"Raise data.{partner}_fraction, or set data.{key}=none."
                )


def _shared_groups(source: Dataset, masks: Masks, has_target: bool) -> list[str]:
    """Only splits that came with the dataset can share groups."""
    groups = {
        n: set(source.index.group.present(masks[n][1])) - {""} for n in ("train", "val", "test")
    }
    notes = [
        f"{len(shared)} groups, such as {min(shared)!r}, are in both {name} and {other}"
        for name, other in PAIRS
        if (shared := groups[name] & groups[other])
    ]
    index = source.index
    elsewhere = ~index.domain.among(*index.domain.present(masks["test"][1]))
    if has_target and (count := (elsewhere & index.group.among(*groups["test"])).sum()):
        notes.append(f"{count} source images are left out, since the target has their groups")
    return notes


def _overlaps(sets: Mapping[str, ImageSet]) -> list[str]:
    unknown = [(name, "train") for name in sets if name.startswith("ood:")]
    notes = [
        f"{shared} of {len(sets[name])} {name.removeprefix('ood:')} images are also {other} images"
        for name, other in (*PAIRS, *unknown)
        if (shared := sets[name].shared_with(sets[other]))
    ]
    if (strangers := (sets["test"].labels < 0).sum()) and (sets["train"].labels >= 0).any():
        notes.append(f"{strangers} test images are of classes never trained on, and count as wrong")
    trained = set(sets["train"].labels.tolist())
    for name in ("val", "test"):
        if sets[name] and (lacking := trained.difference(sets[name].labels.tolist())):
            notes.append(f"{name} has no image of {len(lacking)} of the {len(trained)} classes")
    return notes
