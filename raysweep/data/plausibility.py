"""Whether a dataset's labels, as they were read, can be trained and scored on."""

import numpy as np

from raysweep.data.dataset import Dataset
from raysweep.data.readers import EXPECTED
from raysweep.data.readers.base import some
from raysweep.errors import InputError


def check_labels(dataset: Dataset) -> None:
    index, reading = dataset.index, dataset.reader.reading
    if reading.doubt:
        raise InputError(reading.doubt)
    training = index.split.among("train", "")
    if training.any() and index.label.present(training) == [""]:
        example = dataset.names(np.flatnonzero(training)[:1])[0]
        problem = f"{dataset.name} has {training.sum()} images without a class, such as {example}."
        raise misread(dataset, f"{problem}\nExpected {EXPECTED}.")


def check_shared_classes(
    dataset: Dataset, train: np.ndarray, val: np.ndarray, test: np.ndarray
) -> None:
    """A split or domain with none of the training classes would score 0, so it was misread."""
    label, domain = dataset.index.label, dataset.index.domain
    sources = domain.present(train)
    parts = [("the validation set", val, train), ("the test set", test, train)]
    if len(sources) > 1:
        for name in sources:
            own = domain.among(name)
            parts.append((f"the domain {name}", train & own, train & ~own))
    for name, mask, others in parts:
        ours, theirs = label.present(mask), label.present(others)
        if ours and set(ours).isdisjoint(theirs):
            raise misread(
                dataset,
                f"In {dataset.name}, {name} shares no class with the rest. "
                f"It has {some(ours, 3)}, and training has {some(theirs, 3)}.",
            )


def misread(dataset: Dataset, problem: str) -> InputError:
    reading = dataset.reader.reading
    lines = "\n  ".join([f"It was read from {reading.layout}", *reading.used, *reading.unused])
    return InputError(
        f"{problem}\n{lines}\nTo read it another way, see data.table, data.folders and "
        "data.label_column in the settings."
    )
