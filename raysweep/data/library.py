"""Finding datasets, and remembering the splits made of them."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from raysweep.data.assembly import Use, assemble, domains_named
from raysweep.data.catalog import CATALOG, Download, locate
from raysweep.data.dataset import Dataset
from raysweep.data.readers.packed import Unpacked
from raysweep.data.readers.settings import AUTOMATIC, ReadSettings
from raysweep.data.settings import EACH, DataSettings
from raysweep.data.splits import Splits
from raysweep.errors import InputError, MissingData
from raysweep.files import DEFAULT_DATA_ROOT, Folder, is_uri, open_files
from raysweep.settings import Names


class Library:
    """The datasets under one root. Each is opened once, and taken not to change afterwards."""

    def __init__(self, root: str | Path | None = None, here: str | None = None) -> None:
        self.root = open_files(root or os.environ.get("RAYSWEEP_DATA") or DEFAULT_DATA_ROOT)
        self.here = Path(here or Path.cwd())  # Ray's workers run elsewhere
        self._datasets: dict[tuple[str, ReadSettings], Dataset] = {}
        self._splits: dict[tuple[DataSettings, Use | None], Splits] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_datasets": {}, "_splits": {}}

    def dataset(self, source: str, settings: ReadSettings = AUTOMATIC) -> Dataset:
        settings = settings.for_reading()
        if (source, settings) not in self._datasets:
            origin, reader = locate(source, self._local_root(source), self.here, settings)
            self._datasets[source, settings] = Dataset(source, origin, reader, settings)
        return self._datasets[source, settings]

    def copies(self) -> list[str]:
        """The open datasets that have a checksummed download, but were read from elsewhere."""
        return [
            dataset.name
            for dataset in self._datasets.values()
            if isinstance(CATALOG.get(dataset.name), Download)
            and dataset.reader.reading.layout == "Parquet"
        ]

    def path(self, name: str) -> Path:
        return self.here / Path(name).expanduser()

    def targets(self, settings: DataSettings) -> list[str]:
        """The domains to hold out in turn. A dataset without domains has none."""
        if not settings.target:
            return []
        dataset = self.dataset(settings.source, settings)
        if settings.target != (EACH,):
            return domains_named(settings.target, dataset)
        domain = dataset.index.domain
        sources = {"", *map(domain.spelling, domains_named(settings.domains, dataset))}
        names = [name for name in domain.present() if name not in sources]
        if len(domain.present()) < 2:
            return []
        # Names match in any case, and only in lower case are these two words keywords.
        return [name.title() if name in ("none", EACH) else name for name in names]

    def pooled(self, settings: DataSettings, use: Use) -> Splits:
        """Training and validation images to pretrain on, as if from one domain."""
        data = self.splits(settings, use)
        return replace(data, train=data.train.pooled, test=None, ood={}, ood_val={})

    def annotated(self, settings: DataSettings) -> Splits:
        """With each image's objects. Training leaves out the images that have none."""
        reader = self.dataset(settings.source, settings).reader
        if isinstance(reader, Unpacked):
            reader = reader.reader
        if not hasattr(reader, "annotations"):
            raise InputError(f"{settings.source} has no COCO annotations (instances_train*.json).")
        if settings.ood or settings.ood_val:
            raise InputError("A detector has no OOD score. Set data.ood and data.ood_val to none.")
        if (settings, None) not in self._splits:
            data, objects = self.splits(settings, "images"), reader.annotations()
            sets = {
                name: replace(images, annotations=objects) for name, images in data.sets().items()
            }
            sets["train"] = sets["train"].take(
                np.flatnonzero([len(objects.objects[row]) for row in data.train.rows])
            )
            classes = tuple(category["name"] for category in objects.categories)
            self._splits[settings, None] = Splits(
                classes,
                data.size,
                sets["train"],
                sets.get("val"),
                sets.get("test"),
                notes=data.notes,
                target=data.target,
                is_benchmark=data.is_benchmark,
            )
        return self._splits[settings, None]

    def splits(self, settings: DataSettings, use: Use = "labels") -> Splits:
        if (settings, use) not in self._splits:
            held_out = replace(settings, target=Names(tuple(self.targets(settings))))
            self._splits[settings, use] = assemble(self.dataset, held_out, use)
        return self._splits[settings, use]

    def _local_root(self, source: str) -> Path:
        """The root on this machine. From a bucket, the source's folder is copied first."""
        if is_uri(source):
            raise InputError(
                f"{source} is a URI. Pass its parent as --data-root, and give its name."
            )
        if isinstance(self.root, Folder) or source.startswith(("demo_", "/", "~", ".")):
            return self.root.local
        try:
            return self.root.copy_here(Path(source).parts[0]) or self.root.local
        except OSError as error:
            raise MissingData(f"Cannot fetch {source} from {self.root.location}: {error}") from None
