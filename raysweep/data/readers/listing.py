"""A dataset of image files. Tables say more than folders, which fill in what they leave open."""

from collections.abc import Sequence

from raysweep.data.readers import agreement, merging
from raysweep.data.readers.base import Listing, Reading, Sample
from raysweep.data.readers.folder_fields import (
    checked_against_folders,
    labels_by_folder,
    with_folder_fields,
)
from raysweep.data.readers.folders import Folders, Place
from raysweep.data.readers.manifest import Manifest
from raysweep.data.readers.settings import AUTO, ReadSettings
from raysweep.data.readers.tree import Tree
from raysweep.data.readers.unused import Unused
from raysweep.errors import InputError


def list_images(
    tree: Tree, manifests: list[Manifest], settings: ReadSettings, asked: bool, unused: Unused
) -> Listing:
    """Tables that were `asked` for are used as they are."""
    counts = {parts: len(files) for parts, files in tree.images.items()}
    folders = Folders(counts, settings.folders if counts else AUTO)
    doubts: list[str] = []
    for manifest in list(manifests):
        if fault := agreement.self_contradiction(manifest):
            if asked or not tree.images:
                raise InputError(fault)
            doubts.append(fault)
            manifests.remove(manifest)
            unused.add("several labels for one image", manifest.name)
    if tree.images and not asked:
        if settings.label_column == AUTO:
            manifests, disputes = checked_against_folders(manifests, tree, folders, unused)
            doubts += disputes
        manifests = _saying_something(manifests, folders, doubts, unused)
    if not manifests:
        samples = [
            Sample(file, file, place.label, place.domain, place.split, place.group)
            for parts, place in folders.places.items()
            for file in tree.images[parts]
        ]
        notes = [*unused.notes(), *folders.notes(counts)]
        return Listing(Reading(folders.layout, (), notes, _first(*doubts, folders.doubt)), samples)

    files = [str(manifest.table.file) for manifest in manifests]
    manifests = agreement.consistent(manifests, has_classes=bool(folders.roles))
    manifests = with_folder_fields(manifests, tree, folders, settings)
    manifests = merging.without_unlabelled(manifests, unused)
    manifests = merging.with_domains_from_names(manifests, settings)
    samples, notes = merging.merged(manifests)
    used = [manifest.describe() for manifest in manifests]

    added, left_out = _unlisted(tree, folders, manifests, {sample.split for sample in samples})
    if added:
        labels = labels_by_folder(manifests, tree, folders)
        added = [own._replace(label=labels.get(own.label, own.label)) for own in added]
        used.append(f"{folders.layout}: {len(added):,} images that no table lists")
    if left_out:
        notes.append(f"{len(left_out):,} images in no table are left out, such as {left_out[0]}")
    if "domain" in folders.roles and not any(manifest.has("domain") for manifest in manifests):
        notes.append(
            "The folders' domains are not used. For those: --set data.folders=domain/class"
        )
    layout = "tables" if any(own.table.has_header for own in manifests) else "path label lists"
    doubt = _first(*doubts, *_open_doubts(manifests, samples))
    reading = Reading(layout, used, [*unused.notes(), *notes], doubt)
    return Listing(reading, [*added, *samples], files)


def _saying_something(
    manifests: list[Manifest], folders: Folders, doubts: list[str], unused: Unused
) -> list[Manifest]:
    """Without the tables that only name images."""
    for manifest in manifests:
        if not manifest.fields.values:
            if manifest.fields.doubt and not folders.has_classes:
                doubts.append(manifest.fields.doubt)
            reason = "no clear label" if manifest.fields.doubt else "it adds nothing to the folders"
            unused.add(reason, manifest.name)
    return [manifest for manifest in manifests if manifest.fields.values]


def _unlisted(
    tree: Tree, folders: Folders, manifests: Sequence[Manifest], splits: set[str]
) -> tuple[list[Sample], list[str]]:
    """The images in class folders that make up a split which no table has, and the rest."""
    listed = set().union(*(manifest.images for manifest in manifests))
    has_domains = any(manifest.has("domain") for manifest in manifests)
    added, left_out = [], []
    for parts, files in tree.images.items():
        place = folders.places.get(parts, Place())
        split, domain = place.split or "train", place.domain if has_domains else ""
        own = [file for file in files if file not in listed]
        if place.label and "" not in splits and split not in splits:
            added += [Sample(file, file, place.label, domain, split, place.group) for file in own]
        else:
            left_out += ["/".join([*parts, file.rpartition("/")[2]]) for file in own]
    return added, left_out


def _open_doubts(manifests: Sequence[Manifest], samples: Sequence[Sample]) -> list[str]:
    """A table with no clear label is harmless if its images have their labels from elsewhere."""
    doubtful = [manifest for manifest in manifests if manifest.fields.doubt]
    labelled = {sample.name for sample in samples if sample.label} if doubtful else set()
    return [
        manifest.fields.doubt
        for manifest in doubtful
        if manifest.origin("label") in manifest.table.columns or not manifest.images <= labelled
    ]


def _first(*doubts: str) -> str:
    return next(filter(None, doubts), "")
