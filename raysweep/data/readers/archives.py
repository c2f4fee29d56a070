"""The files that CIFAR and SVHN are published as, read without unpacking."""

import pickle
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from raysweep.data.readers.base import Reading, Sample


@dataclass(frozen=True)
class CifarReader:
    files: Sequence[str]
    reading = Reading("CIFAR archive")

    def samples(self) -> Iterator[Sample]:
        # Unpickling is safe only because the catalogue has verified the archive's checksum.
        parts = {
            path.name: pickle.loads(content, encoding="latin1")
            for path, content in _members(self.files[0])
            if path.name.startswith(("data_batch", "train", "test", "meta", "batches.meta"))
            and not path.name.endswith("~")
        }
        meta = parts.pop("meta", None) or parts.pop("batches.meta")
        classes = meta.get("fine_label_names") or meta["label_names"]
        for name, part in sorted(parts.items()):
            split = "test" if name.startswith("test") else "train"
            images = part["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            for row, label in enumerate(part.get("fine_labels") or part["labels"]):
                yield Sample(f"{name}, row {row}", images[row], classes[label], split=split)


@dataclass(frozen=True)
class SvhnReader:
    files: Sequence[str]
    reading = Reading("SVHN test matrix")

    def samples(self) -> Iterator[Sample]:
        from scipy.io import loadmat

        matrix = loadmat(self.files[0])
        images = matrix["X"].transpose(3, 0, 1, 2)
        for row, label in enumerate(matrix["y"].ravel()):
            yield Sample(f"row {row}", images[row], str(label % 10), split="test")


def _members(archive: str) -> Iterator[tuple[PurePosixPath, bytes]]:
    with tarfile.open(archive, "r|*") as tar:
        for member in tar:
            if member.isfile() and (file := tar.extractfile(member)):
                yield PurePosixPath(member.name), file.read()
