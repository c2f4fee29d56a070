"""What the folders that hold a table's images add to it, and where they dispute it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from raysweep.data.readers.agreement import table_choices
from raysweep.data.readers.base import choices
from raysweep.data.readers.columns import same_classes
from raysweep.data.readers.folders import Folders, Place, are_parts
from raysweep.data.readers.manifest import BY_FOLDERS, Manifest
from raysweep.data.readers.settings import AUTO, NONE, ReadSettings
from raysweep.data.readers.tree import Parts, Tree
from raysweep.data.readers.unused import Unused
from raysweep.data.spelling import value_key
from raysweep.errors import Ambiguous

NEARLY_ALL = 0.8  # if this share of labels follows the folders, the rest contradict them


def checked_against_folders(
    manifests: Sequence[Manifest], tree: Tree, folders: Folders, unused: Unused
) -> tuple[list[Manifest], list[str]]:
    """The tables, without labels that may not replace the folders' classes, and any doubts."""
    checked, doubts = [], []
    for manifest in manifests:
        labels = manifest.column("label")
        classes = [place.label for place in _places(manifest, tree.parts, folders)]
        if not any(labels) or classes.count("") >= len(classes) / 2:
            checked.append(manifest)
            continue
        if (row := _first_contradiction(labels, classes)) is not None:
            problem = (
                f"{manifest.name} contradicts the folders: it says that {manifest.paths[row]} is "
                f"{labels[row]!r}."
            )
            raise Ambiguous(choices(problem, "table", [*table_choices(manifests), NONE]))

        agrees, heading = same_classes(labels, classes), manifest.origin("label")
        if manifest.fields.label_kind == "named" or (not agrees and are_parts(classes)):
            checked.append(manifest)
            continue
        checked.append(manifest.without("label"))
        if agrees:
            continue
        if manifest.fields.label_kind == "likely" and heading in manifest.table.columns:
            problem = f"The classes could be the folders, or {heading} in {manifest.name}."
            doubts.append(choices(problem, "label_column", [heading, NONE]))
        else:
            unused.add("the folders are the classes", f"{heading} in {manifest.name}")
    return checked, doubts


def _first_contradiction(labels: Sequence[str], folders: Sequence[str]) -> int | None:
    """The row of a label that is at odds with its class folder, if the labels mean those."""
    pairs = {pair: n for pair, n in Counter(zip(labels, folders, strict=True)).items() if all(pair)}
    keys = {text: value_key(text) for pair in pairs for text in pair}
    classes = {keys[folder] for _, folder in pairs}
    odd = [
        (label, folder)
        for label, folder in pairs
        if not keys[label].isdecimal() and keys[label] in classes and keys[label] != keys[folder]
    ]
    # Under other names, such as numbers, each label stands for the folder that it is mostly in.
    usual = dict(sorted(pairs, key=pairs.__getitem__))
    following = sum(pairs[pair] for pair in usual.items())
    is_renaming = len(set(usual.values())) == len(usual) == len(classes) > 1
    if is_renaming and following >= NEARLY_ALL * sum(pairs.values()):
        odd += [(label, folder) for label, folder in pairs if usual[label] != folder]
    return list(zip(labels, folders, strict=True)).index(odd[0]) if odd else None


def with_folder_fields(
    manifests: Sequence[Manifest], tree: Tree, folders: Folders, settings: ReadSettings
) -> list[Manifest]:
    """Folders give the labels and splits that no table has, and names to the numbers of lists."""
    # The listed images may lie outside the dataset's folder, or be only a part of it.
    counts = Counter(folder for manifest in manifests for folder in manifest.folders)
    parts = {folder: tree.parts.get(folder, Path(folder).parts) for folder in counts}
    listed = Folders({parts[folder]: count for folder, count in counts.items()}, settings.folders)
    split_folders = folders if counts.keys() <= tree.parts.keys() else listed
    gives_splits = settings.split_column == AUTO and "train" in split_folders.splits.values()

    places = {manifest: _places(manifest, parts, listed) for manifest in manifests}
    is_given = settings.folders != AUTO
    classes = {
        manifest: [place.label if is_given else place.innermost for place in own]
        for manifest, own in places.items()
    }
    labelled = set().union(*(own.images for own in manifests if own.has("label")))
    renamed = _lists_of_folder_numbers(classes)
    filled = []
    for manifest, own in classes.items():
        fields = {}
        if manifest in renamed:
            pairs = zip(manifest.column("label"), own, strict=True)
            fields["label"] = [name if number else "" for number, name in pairs]
        elif _needs_classes(manifest, own, labelled):
            fields["label"] = own
        for role in ("domain", "group"):
            if role in settings.folders and not manifest.has(role):
                fields[role] = [getattr(place, role) for place in places[manifest]]
        if gives_splits and not manifest.origin("split"):
            splits = [place.split for place in _places(manifest, parts, split_folders)]
            fields |= {"split": splits} if all(splits) else {}
        filled.append(manifest.giving(fields, BY_FOLDERS))
    return filled


def _needs_classes(manifest: Manifest, classes: list[str], labelled: set[str]) -> bool:
    if manifest.origin("label") or not any(classes) or manifest.images <= labelled:
        return False
    return not (manifest.fields.doubt and are_parts(classes))


def _lists_of_folder_numbers(classes: Mapping[Manifest, list[str]]) -> list[Manifest]:
    """The lists, if `cat/1.jpg 0` can be read as a cat: if each number has a folder of its own."""
    pairs = {
        manifest: {pair for pair in zip(manifest.column("label"), own, strict=True) if pair[0]}
        for manifest, own in classes.items()
        if manifest.has("label") and not manifest.table.has_header
    }
    labels = {label for own in pairs.values() for label, _ in own}
    names = {name for own in pairs.values() for _, name in own}
    numbers = {value_key(label) for label in labels if label.isdecimal()}
    one_to_one = all(same_classes(*zip(*own, strict=True)) for own in pairs.values())
    return list(pairs) if one_to_one and "" not in names and len(names) <= len(numbers) else []


def labels_by_folder(manifests: Sequence[Manifest], tree: Tree, folders: Folders) -> dict[str, str]:
    """What the tables call each class folder, if they have one label for each."""
    pairs = {
        (place.label, label)
        for own in manifests
        for place, label in zip(_places(own, tree.parts, folders), own.column("label"), strict=True)
        if place.label and label
    }
    return dict(pairs) if pairs and same_classes(*zip(*pairs, strict=True)) else {}


def _places(manifest: Manifest, parts: Mapping[str, Parts], folders: Folders) -> list[Place]:
    """What the folder of each of its images says."""
    by_folder = {
        folder: folders.places.get(parts[folder], Place()) if folder in parts else Place()
        for folder in set(manifest.folders)
    }
    return [by_folder[folder] for folder in manifest.folders]
