"""Several tables of one dataset as one list of images."""

import re
from collections.abc import Sequence

from raysweep.data.readers.base import Sample
from raysweep.data.readers.manifest import BY_FOLDERS, BY_NAME, Manifest
from raysweep.data.readers.names import SPLITS, rest_of
from raysweep.data.readers.settings import AUTO, ReadSettings
from raysweep.data.readers.unused import Unused


def without_unlabelled(manifests: Sequence[Manifest], unused: Unused) -> list[Manifest]:
    """A competition's `test.csv` has no labels, and OpenOOD's lists of other datasets have none."""
    labelled = [manifest for manifest in manifests if manifest.has("label")]
    if not labelled:
        return list(manifests)
    # Beside `test_mnist.txt` with no labels, `test_cifar100.txt` is an OOD set even if it has some.
    trained = {rest_of(own.stem) for own in labelled if "train" in own.column("split")}
    foreign = [
        own
        for own in manifests
        if trained and own.origin("split") == BY_NAME and rest_of(own.stem) not in trained
    ]
    has_ood_lists = any(own.origin("label") and own not in labelled for own in foreign)
    kept = []
    for manifest in manifests:
        may_train = manifest.fields.doubt and "test" not in manifest.column("split")
        if has_ood_lists and manifest in foreign:
            unused.add("another dataset's", manifest.name)
        elif (
            manifest.origin("label")
            or may_train
            or any(manifest.images & own.images for own in labelled)
        ):
            kept.append(manifest)
        else:
            unused.add("no labels", manifest.name)
    return kept


def with_domains_from_names(manifests: list[Manifest], settings: ReadSettings) -> list[Manifest]:
    """As in `photo_train.txt` and `sketch_train.txt`, which list different images."""
    lists = [own for own in manifests if not (own.table.has_header or own.has("domain"))]
    images: dict[tuple[str, ...], set[str]] = {}
    for manifest in lists:
        images.setdefault(rest_of(manifest.stem), set()).update(manifest.images)
    if settings.domain_column != AUTO or len(images) < 2:
        return manifests
    if len(set().union(*images.values())) < 0.9 * sum(map(len, images.values())):
        return manifests

    def with_domain(manifest: Manifest) -> Manifest:
        words = re.split(r"[_\-. ]+", manifest.stem)
        domain = "_".join(word for word in words if word.lower() not in (*SPLITS, "kfold"))
        return manifest.giving({"domain": [domain] * len(manifest.paths)}, BY_NAME)

    return [with_domain(manifest) if manifest in lists else manifest for manifest in manifests]


def merged(manifests: Sequence[Manifest]) -> tuple[list[Sample], list[str]]:
    """Each image once for each of its splits, with all that any table says about it, and notes."""
    # A split that a table gives goes before one from the folders.
    splitting = [own for own in manifests if own.origin("split") not in ("", BY_FOLDERS)]
    samples: list[Sample] = []
    earlier: set[str] = set()
    for manifest in (*splitting, *(own for own in manifests if own not in splitting)):
        if earlier.isdisjoint(manifest.images):
            samples += manifest.samples()
        else:
            _add_overlapping(samples, manifest, gives_split=manifest in splitting)
        earlier |= manifest.images

    splits = {sample.split for sample in samples}
    if "" not in splits or splits == {""} or all(own.has("split") for own in manifests):
        return samples, []
    if "train" not in splits:
        return [sample._replace(split=sample.split or "train") for sample in samples], []
    kept = [sample for sample in samples if sample.split]
    return kept, [f"{len(samples) - len(kept):,} listed images are in no split, and are left out"]


def _add_overlapping(samples: list[Sample], manifest: Manifest, gives_split: bool) -> None:
    rows = {sample.name: row for row, sample in enumerate(samples)}
    for sample in manifest.samples():
        row = rows.get(sample.name)
        if row is None:
            samples.append(sample)
        elif gives_split and sample.split != samples[row].split:
            samples.append(_filled_in(sample, samples[row]))
        else:
            samples[row] = _filled_in(samples[row], sample)


def _filled_in(sample: Sample, other: Sample) -> Sample:
    return Sample(
        sample.name,
        sample.content,
        sample.label or other.label,
        sample.domain or other.domain,
        sample.split or other.split,
        sample.group or other.group,
    )
