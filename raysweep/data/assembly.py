"""Decoding a trial's image sets, refusing leaks, and noting what a reader should know."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from raysweep.data.dataset import Dataset
from raysweep.data.readers import EXPECTED
from raysweep.data.sampling import canonical, limited
from raysweep.data.settings import DataSettings
from raysweep.data.splits import WITHHELD, ImageSet, Splits, evaluation_part, partition
from raysweep.errors import InputError

PAIRS = ("val", "train"), ("test", "train"), ("test", "val")
Masks = Mapping[str, tuple[Dataset, np.ndarray]]


def assemble(
    open_dataset: Callable[[str], Dataset], settings: DataSettings, labelled: bool
) -> Splits:
    _check_ood_names(settings)
    source = open_dataset(settings.source)
    target = tuple(map(source.index.domain.spelling, settings.target))
    domains = tuple(map(source.index.domain.spelling, settings.domains))
    settings = replace(settings, target=target, domains=domains)
    masks = {name: (source, mask) for name, mask in partition(source, settings).items()}
    tested = source.index.digests[masks["test"][1]]
    for name in (*settings.ood, *settings.ood_val):
        if name.startswith(WITHHELD):
            dataset, mask = masks.pop(name)
        else:
            dataset = open_dataset(name)
            mask = evaluation_part(dataset.index)
            _check_unseen(name, dataset.index.digests[mask], source)
        if name in settings.ood:
            tested = np.concatenate([tested, dataset.index.digests[mask]])
        else:
            mask = _without_tested(name, dataset, mask, tested)
        masks["ood:" + name] = dataset, limited(dataset.index, mask, settings.limit)

    classes = _classes(source, masks, labelled)
    sets, notes = _decode(masks, classes, settings)
    _check_sizes(sets, settings)
    notes += _shared_groups(source, masks, bool(target))
    return Splits(
        classes,
        settings.size,
        sets["train"],
        sets["val"] or None,
        sets["test"] or None,
        ood={set_name(name): sets["ood:" + name] for name in settings.ood},
        ood_val={set_name(name): sets["ood:" + name] for name in settings.ood_val},
        notes=(*notes, *_overlaps(sets)),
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


def _check_unseen(name: str, digests: np.ndarray, source: Dataset) -> None:
    if np.isin(digests, source.index.digests).mean() > 0.5:
        raise InputError(
            f"The OOD set {name} holds the images of data.source, {source.name}. "
            "Choose another, or none, with data.ood and data.ood_val."
        )


def _without_tested(
    name: str, dataset: Dataset, mask: np.ndarray, tested: np.ndarray
) -> np.ndarray:
    """Search must not see test images, and public sets do share a few."""
    shared = mask & np.isin(dataset.index.digests, tested)
    if shared.sum() > mask.sum() / 2:
        raise InputError(
            f"data.ood_val={name} holds the same images as a set that is reported. "
            "Choose another for data.ood_val."
        )
    return mask & ~shared


def _classes(source: Dataset, masks: Masks, labelled: bool) -> tuple[str, ...]:
    train, val, test = (masks[name][1] for name in ("train", "val", "test"))
    if not train.any():
        raise InputError(f"{source.name} has no images left to train on.")
    if not labelled:
        return ()
    label = source.index.label
    if (unlabelled := (train | val | test) & label.among("")).any():
        raise InputError(
            f"{source.name} has {unlabelled.sum()} images without a class, such as "
            f"{source.names(np.flatnonzero(unlabelled)[:1])[0]}.\nExpected {EXPECTED}."
        )
    if len(classes := label.present(train | val)) < 2:
        raise InputError(f"{source.name} has only one class to train on, {classes[0]!r}.")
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
        )
    return sets, notes


def _check_sizes(sets: Mapping[str, ImageSet], settings: DataSettings) -> None:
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
    notes = [
        f"{shared} of {len(sets[name])} {name} images are also {other} images"
        for name, other in PAIRS
        if (shared := sets[name].shared_with(sets[other]))
    ]
    if (strangers := (sets["test"].labels < 0).sum()) and (sets["train"].labels >= 0).any():
        notes.append(f"{strangers} test images are of classes never trained on, and count as wrong")
    trained = set(sets["train"].labels.tolist())
    for name in ("val", "test"):
        if sets[name] and (lacking := trained.difference(sets[name].labels.tolist())):
            notes.append(f"{name} has no image of {len(lacking)} of the {len(trained)} classes")
    return notes
