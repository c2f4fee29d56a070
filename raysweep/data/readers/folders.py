"""What the folders above an image say: `[domain/]class/image`, with or without splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from raysweep.data.readers.base import choices, some
from raysweep.data.readers.names import (
    FILLERS,
    SPLITS,
    is_mask,
    only_split_in,
    rest_of,
    split_in,
    words,
)
from raysweep.data.readers.settings import AUTO
from raysweep.data.readers.tree import Parts
from raysweep.data.spelling import name_key
from raysweep.errors import InputError

Counts = Mapping[Parts, int]  # the number of images in each folder

# Folders that stand beside splits and are none. VLCS keeps a second copy of its images in `full`.
BESIDE_SPLITS = {"full", "extra", "pred", "predict", "sample", "samples"}
UNLABELLED = {"unlabeled", "unlabelled", "unsupervised"}  # training images without classes
PART = re.compile(r".*(part|batch|shard|chunk|images?|video|clip|session)[\W_]*\d+", re.IGNORECASE)
STRAY_SHARE = 0.05  # of the images, which may lie outside the folder that wraps the rest
SHARED_BY_DOMAINS = 1 / 3  # of the images, whose class must be in several domains


class Place(NamedTuple):
    """What a folder's path says about its images."""

    label: str = ""
    domain: str = ""
    split: str = ""
    group: str = ""
    innermost: str = ""  # the last name that tells folders apart


class Folders:
    """The folders at the usual depth decide what each level means."""

    def __init__(self, counts: Counts, pattern: str = AUTO) -> None:
        self.doubt, self._is_inferred = "", pattern == AUTO
        self.splits, names = _without_splits(counts)
        self.left_out = [parts for parts in counts if parts not in names]
        self._counts: Counter[Parts] = Counter()
        self._training: Counter[Parts] = Counter()
        for parts, own in names.items():
            self._counts[own] += counts[parts]
            if self.splits[parts] in ("train", ""):
                self._training[own] += counts[parts]
        self._training = self._training or self._counts

        depths: Counter[int] = Counter()
        for own, count in self._training.items():
            depths[len(own)] += count
        depth = max(depths, key=depths.__getitem__, default=0)
        self._usual = [own for own in self._counts if len(own) == depth]
        self._levels = [level for level in range(depth) if not self._only_wraps(level)]
        self.roles = self._infer_roles() if self._is_inferred else self._given_roles(pattern)

        self._classes = {name_key(self._by_level(own).label) for own in self._training} - {""}
        self.places = {parts: self._place(own, self.splits[parts]) for parts, own in names.items()}
        self._clear_placeholder_classes()
        if "train" in self.splits.values():
            unlabelled = [own for own in self.left_out if UNLABELLED & set(map(str.lower, own))]
            self.places |= dict.fromkeys(unlabelled, Place(split="train"))
            self.left_out = [own for own in self.left_out if own not in self.places]

    @property
    def has_classes(self) -> bool:
        return bool(self._classes) and not are_parts(self._classes)

    @property
    def layout(self) -> str:
        text = "/".join([*self.roles, "image folders"]) if self.roles else "unlabelled images"
        if self.roles and len(self.roles) < len(self._levels):
            text += ", with subfolders in the classes"
        return text + (", with splits" if any(self.splits.values()) else "")

    @property
    def _example(self) -> str:
        return "/".join(self._usual[0][level] for level in self._levels)

    def _only_wraps(self, level: int) -> bool:
        """Whether a level has one name throughout, such as `images`."""
        name, *others = {own[level] for own in self._usual}
        if others:
            return False
        outside = sum(
            count
            for own, count in self._training.items()
            if len(own) > level and own[level] != name and own[:level] == self._usual[0][:level]
        )
        return name.lower() in FILLERS or outside <= STRAY_SHARE * self._training.total()

    def _given_roles(self, pattern: str) -> list[str]:
        if len(roles := pattern.split("/")) > len(self._levels):
            raise InputError(
                f"data.folders={pattern} has {len(roles)} levels, but {len(self._levels)} levels "
                f"of folders tell the images apart ({self._example or 'none'})."
            )
        return roles

    def _infer_roles(self) -> list[str]:
        """Domains have classes in common, and classes have subfolders of their own."""
        if len(self._levels) < 2:
            return ["class"] if self._levels else []
        first, second, *deeper = self._levels
        shared = self._share_in_several(second, first)
        if are_parts(own[second] for own in self._usual) and not deeper:
            return ["class"]
        repeats_below = any(self._share_in_several(level, second) for level in deeper)
        tops = {own[first] for own in self._training if len(own) > first}
        # `a/x`, `a/y` and `b` could be the classes a and b, or x and y beside some stray images.
        lopsided = len(tops) == 2 and len({own[first] for own in self._usual}) == 1
        if not (repeats_below or lopsided):
            if shared == 0:
                return ["class"]
            if shared >= SHARED_BY_DOMAINS:
                return ["domain", "class"]
        patterns = ["class", "domain/class", "any/class"]
        if deeper:
            patterns += ["domain/any/class", "any/domain/class", "any/any/class"]
        problem = f"Nothing shows which level of folders such as {self._example} is the class."
        self.doubt = choices(problem, "folders", patterns)
        return [] if deeper else ["domain", "class"]

    def _share_in_several(self, level: int, above: int) -> float:
        """The share of images whose name at `level` occurs under several names at `above`."""
        parents = defaultdict(set)
        for own in self._usual:
            parents[name_key(own[level])].add(own[above])
        shared = (own for own in self._usual if len(parents[name_key(own[level])]) > 1)
        return sum(map(self._counts.__getitem__, shared)) / self._counts.total()

    def _by_level(self, names: Parts) -> Place:
        last = self._levels[len(self.roles) - 1] if self.roles else -1
        wrappers = (level for level in range(last) if level not in self._levels)
        if len(names) <= last or any(names[n] != self._usual[0][n] for n in wrappers):
            return Place()
        found = {role: names[level] for role, level in zip(self.roles, self._levels, strict=False)}
        innermost = [names[level] for level in self._levels if level < len(names)]
        return Place(
            label=found.get("class", ""),
            domain=found.get("domain", ""),
            group=found.get("group", ""),
            innermost=innermost[-1] if innermost else "",
        )

    def _place(self, names: Parts, split: str) -> Place:
        place = self._by_level(names)._replace(split=split)
        # One split may have a wrapper that the others lack, so its class is at another level.
        if split in ("val", "test") and name_key(place.label) not in self._classes:
            known = [name for name in names if name_key(name) in self._classes]
            if known and len(names) != len(self._usual[0]):
                return place._replace(label=known[0], innermost=known[0])
        return place

    def _clear_placeholder_classes(self) -> None:
        """A split whose only folder is no class, such as `test/unknown`, is unlabelled."""
        for split in ("val", "test"):
            own = {parts: place for parts, place in self.places.items() if place.split == split}
            labels = {name_key(place.label) for place in own.values()}
            if len(labels) == 1 and not labels & self._classes:
                self.places |= {
                    parts: place._replace(label="", innermost="") for parts, place in own.items()
                }

    def notes(self, counts: Counts) -> list[str]:
        notes = []
        if count := sum(counts[parts] for parts in self.left_out):
            folders = ["/".join(parts) or "the top folder" for parts in self.left_out]
            notes.append(
                f"{count:,} images are in no split or class, and are left out: {some(folders, 3)}"
            )
        if self._is_inferred and self.roles == ["class"] and len(self._levels) > 1:
            notes.append(
                f"Subfolders such as {self._example} are part of their class. "
                "To make them the classes: --set data.folders=any/class"
            )
        return notes


def are_parts(names: Iterable[str]) -> bool:
    """Whether folders only divide the files, as `images_01` and `part_2` do."""
    return all(map(PART.fullmatch, set(names)))


def _without_splits(counts: Counts) -> tuple[dict[Parts, str], dict[Parts, Parts]]:
    """Each folder's split and its other names. A folder beside the splits has neither."""
    paths = _tidied(list(counts))
    deepest = max(map(len, paths.values()), default=0)
    names_at = [{own[n] for own in paths.values() if len(own) > n} for n in range(deepest)]
    found = [(level, _splits_among(names)) for level, names in enumerate(names_at)]
    level, splits = max(found, key=lambda pair: len(set(pair[1].values())), default=(0, {}))
    if not splits:
        return dict.fromkeys(paths, ""), paths
    # What is left of `mnist_train` and `svhn_train` is a level of its own.
    rests = {name: "" if only_split_in(name) else "_".join(rest_of(name)) for name in splits}
    keeps_rest = len(set(rests.values())) > 1 and all(rests.values())
    kept = {parts: own for parts, own in paths.items() if own[level:] and own[level] in splits}
    others = {}
    for parts, own in kept.items():
        rest = [rests[own[level]]] if keeps_rest else []
        others[parts] = (*own[:level], *rest, *own[level + 1 :])
    return {parts: splits[own[level]] for parts, own in kept.items()}, others


def _tidied(folders: list[Parts]) -> dict[Parts, Parts]:
    """Each folder's names without what unpacking has doubled. Masks and copies are left out."""
    children = defaultdict(set)
    for parts in folders:
        for level, name in enumerate(parts):
            children[parts[:level]].add(name)

    def is_extra(parts: Parts) -> bool:
        beside, inside = children[parts[:-1]], children.get(parts, set())
        is_copy = len(beside) == len(inside) + 1 > 2 and beside == inside | {parts[-1]}
        return is_copy or (is_mask(parts[-1]) and not FILLERS.isdisjoint(map(str.lower, beside)))

    def is_doubled(parts: Parts) -> bool:
        """As in `train/train`. A class called `train` would have siblings."""
        return len(parts) > 1 and children[parts[:-1]] == {parts[-2]}

    tidied = {}
    for parts in folders:
        above = [parts[: level + 1] for level in range(len(parts))]
        if not any(map(is_extra, above)):
            tidied[parts] = tuple(own[-1] for own in above if not is_doubled(own))
    return tidied


def _splits_among(names: set[str]) -> dict[str, str]:
    """The split of each name that is one, if these are a level of splits."""
    splits = {name: only_split_in(name) for name in names if only_split_in(name)}
    longer = {name: split_in(name) for name in names - splits.keys() if split_in(name)}
    kinds = defaultdict(set)
    for name, split in longer.items():
        kinds[rest_of(name)].add(split)
    others = {
        name
        for name in names - splits.keys()
        if (BESIDE_SPLITS | UNLABELLED).isdisjoint(words(name))
    }
    # `bullet_train` is a class, but `seg_train` is a split beside `seg_test`, and so is
    # `test_hard` if the only other names are `train` and its like.
    fills_gap = splits and others <= longer.keys()
    missing = {"train", "val", "test"}.difference(splits.values()) if fills_gap else set()
    splits |= {
        n: split for n, split in longer.items() if len(kinds[rest_of(n)]) > 1 or split in missing
    }
    others -= splits.keys()
    evaluation = {name for name in splits if {"eval", "evaluation"} & set(words(name))}
    if any(splits[name] == "test" for name in splits.keys() - evaluation):
        splits |= dict.fromkeys(evaluation, "val")
    if len(set(splits.values())) > 1:
        return splits if len(others) <= len(splits) else {}
    return splits if not others and all(name.lower() in SPLITS for name in splits) else {}
