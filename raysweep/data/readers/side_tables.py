"""Tables that name a dataset's images without giving their labels. None is used unasked."""

from collections.abc import Sequence

from raysweep.data.readers.columns import plain
from raysweep.data.readers.manifest import Manifest, stem_of
from raysweep.data.readers.names import words
from raysweep.data.readers.tables import Table
from raysweep.data.readers.unused import Unused

OUTPUTS = {
    *("submission", "submit", "prediction", "predictions", "pred", "preds"),
    *("result", "results", "scores"),
}


def holds_predictions(table: Table) -> bool:
    """By its name, or by the columns that `raysweep predict` writes."""
    ours = {"confidence", "unknown"} <= set(map(plain, table.columns))
    return ours or bool(OUTPUTS.intersection(words(stem_of(table.name))))


def without_false_labels(
    manifests: Sequence[Manifest], images: int, unused: Unused
) -> list[Manifest]:
    """A guessed column is no label beside a real one: `test.csv` often has only `site` or `sex`."""
    real = [
        own for own in manifests if own.fields.doubt or own.fields.label_kind in ("named", "likely")
    ]
    guessed = [own for own in manifests if own.fields.label_kind == "guessed"]
    covers_few = sum(len(own.images) for own in manifests) < images / 2
    kept = []
    for manifest in manifests:
        if manifest in guessed and (real or covers_few):
            unused.add("probably no label", f"{manifest.origin('label')} in {manifest.name}")
            kept.append(manifest.without("label"))
        elif len(manifests) > 1 and _is_placeholder(manifest):
            unused.add("one label throughout", manifest.name)
        else:
            kept.append(manifest)
    return kept


def _is_placeholder(manifest: Manifest) -> bool:
    """A competition's test table may have a label column that is all 0."""
    is_test = set(manifest.column("split")) == {"test"} or "sample" in words(manifest.stem)
    labels = set(manifest.column("label"))
    return is_test and len(manifest.paths) > 5 and len(labels) == 1 and labels != {""}
