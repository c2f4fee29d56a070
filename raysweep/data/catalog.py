"""Datasets known by name, and how a name or a path becomes a reader."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from raysweep.console import stderr
from raysweep.data.readers import reader_for
from raysweep.data.readers.archives import CifarReader, SvhnReader
from raysweep.data.readers.base import Reader
from raysweep.data.readers.settings import AUTO, NONE, ReadSettings
from raysweep.errors import InputError, MissingData, unknown


@dataclass(frozen=True)
class Download:
    """A dataset that fetches itself."""

    url: str
    checksum: str
    reader: Callable[[Path, ReadSettings], Reader]

    def open(self, name: str, folder: Path, settings: ReadSettings) -> Reader:
        import pooch

        pooch.get_logger().setLevel("WARNING")
        file = folder / self.url.rpartition("/")[2]
        if not file.exists():
            stderr.print(f"Downloading {name} from {self.url}")
        try:
            pooch.retrieve(self.url, self.checksum, file.name, folder, progressbar=True)
        except (OSError, ValueError) as error:
            cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
            raise MissingData(
                f"Could not download {name} into {folder} ({cause}).\n"
                f"Check the network, or save {self.url} as {file}, or pass --data-root."
            ) from None
        return self.reader(file, settings)


@dataclass(frozen=True)
class Manual:
    """A dataset whose host needs a browser or an account."""

    origin: str

    def open(self, name: str, folder: Path, settings: ReadSettings) -> Reader:
        if any(folder.glob("[!.]*")):
            return reader_for(folder, settings)
        raise MissingData(
            f"{name} does not download by itself. Get {self.origin}\nand put it in {folder}"
        )


def _cifar(archive: Path, _: ReadSettings) -> Reader:
    return CifarReader([str(archive)])


def _svhn(matrix: Path, _: ReadSettings) -> Reader:
    return SvhnReader([str(matrix)])


def _dtd(archive: Path, settings: ReadSettings) -> Reader:
    """All its images, unless `data.table` chooses one of its ten splits."""
    return reader_for(
        archive, replace(settings, table=NONE) if settings.table == AUTO else settings
    )


PACS_DOMAINS = ("art_painting", "cartoon", "photo", "sketch")
VLCS_DOMAINS = ("caltech101", "labelme", "sun09", "voc2007")
DEMO_NAMES = {
    f"demo_{name}"
    for name in ("digits", "domains", "capitals", "letters", "symbols", "objects", "scribbles")
}

_TORONTO = "https://www.cs.toronto.edu/~kriz"
_CSI = "from the Datasets section of https://github.com/alinlab/CSI"

CATALOG: dict[str, Download | Manual] = {
    "cifar10": Download(
        f"{_TORONTO}/cifar-10-python.tar.gz", "md5:c58f30108f718f92721af3b95e74349a", _cifar
    ),
    "cifar100": Download(
        f"{_TORONTO}/cifar-100-python.tar.gz", "md5:eb9058c3a382ffc7106e4002c42a8d85", _cifar
    ),
    "svhn": Download(
        "http://ufldl.stanford.edu/housenumbers/test_32x32.mat",
        "md5:eb5a983be6a315427106f1b164d9cef3",
        _svhn,
    ),
    "dtd": Download(
        "https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz",
        "md5:fff73e5086ae6bdbea199a49dfb8a4c1",
        _dtd,
    ),
    "pacs": Manual(
        "PACS and its train and crossval lists from the authors' page, "
        "https://domaingeneralization.github.io/#data, unpack them"
    ),
    "vlcs": Manual(
        "VLCS with the download script of https://github.com/facebookresearch/DomainBed"
    ),
    "imagenet": Manual("ILSVRC 2012 from https://image-net.org as train/ and val/ class folders"),
    "coco": Manual(
        "train2017, val2017 and their annotations from https://cocodataset.org, unpack them"
    ),
    "lsun_resize": Manual(f"the LSUN_resize archive {_CSI}"),
    "imagenet_resize": Manual(f"the ImageNet_resize archive {_CSI}"),
    "lsun_fix": Manual(f"the LSUN_fix archive {_CSI}"),
    "imagenet_fix": Manual(f"the ImageNet_fix archive {_CSI}"),
}


def is_benchmark(source: str) -> bool:
    """Whether results on it are compared with other people's, so that its splits must stay."""
    return source in CATALOG or source in DEMO_NAMES


def locate(source: str, root: Path, here: Path, settings: ReadSettings) -> tuple[Path, Reader]:
    """The place and reader of a known name, a folder in `root`, a path from `here`, or a hub id."""
    if source in DEMO_NAMES:
        from raysweep.data.demo import demo_reader

        return Path(__file__).parent, demo_reader(source)
    if source in CATALOG:
        folder = root / source
        if any(folder.glob("*.parquet")) or any(folder.glob("*/*.parquet")):
            return folder, reader_for(folder, settings)
        return folder, CATALOG[source].open(source, folder, settings)
    path = Path(source).expanduser()
    found = {place.resolve() for place in (root / path, here / path) if place.exists()}
    if len(found) > 1:
        raise InputError(f"{source} is both here and under {root}. Give its full path.")
    if found:
        return (place := found.pop()), reader_for(place, settings)
    is_local = (root / path.parts[0]).exists() or (here / path.parts[0]).exists()
    if re.fullmatch(r"\w[\w.-]*(/[\w.-]+){1,2}(@.+)?", source) and not is_local:
        from raysweep.data.readers.hub import fetch_from_hub

        return (folder := fetch_from_hub(source)), reader_for(folder, settings)
    folders = [entry.name for entry in root.glob("[!.]*") if entry.is_dir()]
    raise MissingData(
        f"{unknown('dataset', source, {*CATALOG, *folders})}\n"
        f"There is no such path either, here or under the data root {root}"
    )
