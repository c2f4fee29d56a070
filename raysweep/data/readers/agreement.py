"""Whether tables agree with each other. If not, the user must choose."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import PurePosixPath

from raysweep.data.readers.base import choices
from raysweep.data.readers.manifest import BY_NAME, Manifest
from raysweep.data.readers.names import rest_of
from raysweep.data.readers.settings import NONE
from raysweep.data.spelling import value_key
from raysweep.errors import Ambiguous

ACCIDENTAL_OVERLAP = 0.1  # of the smaller of two tables


def consistent(manifests: Sequence[Manifest], has_classes: bool) -> list[Manifest]:
    """Tables may list other images, or say other things about the same ones."""
    manifests = [own.without("split") if _is_union(own, manifests) else own for own in manifests]
    for one, other in combinations(manifests, 2):
        if (shared := one.images & other.images) and (fault := _conflict(one, other, shared)):
            options = table_choices(manifests) + ([NONE] if has_classes else [])
            raise Ambiguous(choices(f"{one.name} and {other.name} {fault}.", "table", options))
    return manifests


def self_contradiction(manifest: Manifest) -> str:
    """Where it gives one image two labels or domains, if anywhere, as a table of boxes does."""
    for role in ("label", "domain") if len(manifest.images) < len(manifest.paths) else ():
        first: dict[str, str] = {}
        rows = zip(manifest.table.lines, manifest.paths, manifest.column(role), strict=True)
        for line, path, text in rows:
            if text and value_key(earlier := first.setdefault(path, text)) != value_key(text):
                return (
                    f"{manifest.table.file}, line {line}: {path} is {text!r} here and {earlier!r} "
                    f"above, and each image needs one {role}. To go by the folders: "
                    "--set data.table=none"
                )
    return ""


def _is_union(manifest: Manifest, manifests: Sequence[Manifest]) -> bool:
    """Whether it only repeats the other splits of its name.

    `trainval.txt` is `train.txt` and `val.txt` together, and PACS's `photo_test.txt` is all photos.
    """
    if not _split_by_name(manifest):
        return False
    parts = [
        other.images
        for other in manifests
        if _split_by_name(other)
        and rest_of(other.stem) == rest_of(manifest.stem)
        and other is not manifest
        and other.images <= manifest.images
        and (other.images != manifest.images or _is_test_of(manifest, other))
    ]
    return bool(parts) and set().union(*parts) == manifest.images


def _split_by_name(manifest: Manifest) -> str:
    return manifest.column("split")[0] if manifest.origin("split") == BY_NAME else ""


def _is_test_of(manifest: Manifest, other: Manifest) -> bool:
    return (_split_by_name(manifest), _split_by_name(other)) == ("test", "train")


def _conflict(one: Manifest, other: Manifest, shared: set[str]) -> str:
    smaller = min(len(one.images), len(other.images))
    is_accident = len(shared) <= max(1, ACCIDENTAL_OVERLAP * smaller)
    for role in ("label", "split", "domain", "group"):
        if not (one.has(role) and other.has(role)):
            continue
        ours, theirs = (dict(zip(m.paths, m.column(role), strict=True)) for m in (one, other))
        for path in sorted(shared):
            pair = ours[path], theirs[path]
            if pair[0] == pair[1] or not all(pair) or value_key(pair[0]) == value_key(pair[1]):
                continue
            # Trials keep an image that is in two splits out of the earlier one.
            if role == "label" or not (is_accident or set(pair) == {"val", "test"}):
                return f"disagree: the {role} of {path} is {pair[0]!r} or {pair[1]!r}"
    are_alike = set(one.column("split")) == set(other.column("split")) and all(
        one.has(role) == other.has(role) for role in ("label", "domain", "group")
    )
    if are_alike and one.images != other.images and not is_accident:
        return f"are two versions of one list: they share {len(shared):,} images, but not all"
    return ""


def table_choices(manifests: Sequence[Manifest]) -> list[str]:
    """Values of `data.table`. Tables such as `train1.txt` and `test1.txt` go together."""
    by_rest = defaultdict(list)
    for manifest in manifests:
        by_rest[PurePosixPath(manifest.name).parent, rest_of(manifest.stem)].append(manifest.name)
    if len(by_rest) == 1:
        return [manifest.name for manifest in manifests]
    return [",".join(names) for names in by_rest.values()]
