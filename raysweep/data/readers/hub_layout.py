"""Which files of a Hugging Face dataset to fetch, and where the readers expect them.

The rules follow the hub's own: the dataset card decides, or else the names of folders and files.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from os.path import commonpath
from pathlib import PurePosixPath as RepoPath
from typing import Any

from fsspec.utils import glob_translate

from raysweep.data.readers.base import is_image
from raysweep.data.readers.names import SHARD, SPLITS, split_in
from raysweep.errors import InputError, unknown

Splits = dict[str, list[RepoPath]]  # "" holds the files whose split is not stated
Links = dict[str, str]  # each path in the local folder, and the repository's file behind it

ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
SYNONYMS = {"dev": "validation", "eval": "test", "evaluation": "test"}

# What the hub's converter writes. It divides a split of over 10,000 files into parts.
CONVERTED = re.compile(r"[^/]+/(?P<partial>partial-)?(?P<split>[\w.]+)(-part\d+)?/\d{4}\.parquet")


@dataclass(frozen=True)
class Repository:
    """A dataset at one commit."""

    name: str
    commit: str
    files: Sequence[RepoPath]
    card: str  # the text of its README
    configurations: dict[str, dict[str, Any]]  # those that the card declares

    def configuration(self, name: str) -> str:
        """`name`, or else the default one. Empty if the dataset is not divided into any."""
        known = list(self.configurations) or self._parquet_folders()
        if name == "default" and name not in known:  # the hub's name for the only one
            name = ""
        if name or not known:
            return name
        marked = [key for key, entry in self.configurations.items() if entry.get("default")]
        if len(known) == 1 or marked:
            return (marked or known)[0]
        if "default" not in known:
            raise InputError(
                f"{self.name} has several configurations: {', '.join(known)}. "
                f"Add one to its name, as in {self.name}/{known[0]}."
            )
        return "default"

    def has(self, configuration: str) -> bool:
        return configuration in self.configurations or bool(self._inside(configuration))

    def has_parquet(self, configuration: str) -> bool:
        files = self.files if configuration in self.configurations else self._inside(configuration)
        return any(map(_is_parquet, files))

    def is_partial(self, configuration: str) -> bool:
        """Of a large dataset, the hub converts only the first 5 GB."""
        paths = (CONVERTED.fullmatch(str(file)) for file in self._inside(configuration))
        return any(path and path["partial"] for path in paths)

    def links(self, configuration: str) -> Links:
        if self.is_partial(configuration):
            raise InputError(
                f"{self.name} at {self.commit} is the hub's conversion, which holds only the "
                "start of the dataset. Name a revision of the dataset itself, or none."
            )
        splits = self._splits(configuration)
        if "train" in splits:
            splits = _with_usual_names(splits)
        if any(_is_parquet(files[0]) for files in splits.values()):
            return _parquet_links(splits)
        return self._image_links(splits)

    def _splits(self, configuration: str) -> Splits:
        if configuration in self.configurations:
            entry = self.configurations[configuration]
            folder, declared = entry.get("data_dir") or "", entry.get("data_files") or "**"
        elif not configuration or self.has(configuration):
            folder, declared = configuration, "**"
        else:
            known = self.configurations or self._parquet_folders()
            raise unknown(f"configuration of {self.name},", configuration, known)

        matches: Splits = defaultdict(list)
        for item in _listed(declared):
            split, paths = (item["split"], item["path"]) if isinstance(item, dict) else ("", item)
            if not re.fullmatch(r"(\w[\w.-]*)?", str(split)):
                raise InputError(f"The card of {self.name} has a split named {split!r}.")
            matches[str(split)] += self._matching(folder, paths)
        splits = {split: self._data_among(files) for split, files in matches.items()}
        return _inferred(splits[""], folder) if list(splits) == [""] else splits

    def _matching(self, folder: str, patterns: str | list[str]) -> list[RepoPath]:
        found = []
        for pattern in (str(RepoPath(folder, pattern)) for pattern in _listed(patterns)):
            regex = re.compile(glob_translate(pattern))
            if not (files := [file for file in self.files if regex.match(str(file))]):
                raise InputError(f"{self.name} has no files that match {pattern}.")
            found += files
        return found

    def _data_among(self, files: Iterable[RepoPath]) -> list[RepoPath]:
        """The Parquet files, or else the images and archives."""
        files = sorted(set(files))
        if parquet := list(filter(_is_parquet, files)):
            return parquet
        if RepoPath(f"{RepoPath(self.name).name}.py") in self.files:
            raise InputError(
                f"Only the loading script of {self.name} knows its splits and labels, and the hub "
                "has no whole copy of it as Parquet. Download it by hand, and give its path."
            )
        # A folder whose images are all shown in the card only illustrates the dataset.
        images = [file for file in files if is_image(file.name)]
        folders = {file.parent for file in images if str(file) not in self.card}
        data = [file for file in images if file.parent in folders]
        data += [file for file in files if file.name.lower().endswith(ARCHIVES)]
        if not data:
            kinds = ", ".join(sorted({file.suffix for file in files} - {""}))
            raise InputError(f"{self.name} has no Parquet files, images or archives, only {kinds}.")
        return data

    def _image_links(self, splits: Splits) -> Links:
        metadata = [file for file in self.files if file.name in METADATA]
        described = {split: files + _above(metadata, files) for split, files in splits.items()}
        if all(not split or _is_in_folder_of(split, file) for split, file in _pairs(splits)):
            return _in_place(described)

        uses = Counter(file for _, file in _pairs(described))
        for file in metadata:
            if uses[file] > 1:
                raise InputError(
                    f"In {self.name}, {file} describes several splits that are not in folders "
                    "named after them. Download it by hand, and add a `split` column."
                )
        # The same number of levels goes from each split, or one with a single class would lose it.
        levels = min(_shared_levels(files) for split, files in described.items() if split)
        return {
            str(RepoPath(split, *file.parts[levels:]) if split else file): str(file)
            for split, file in _pairs(described)
        }

    def _inside(self, folder: str) -> list[RepoPath]:
        return [file for file in self.files if file.is_relative_to(folder)]

    def _parquet_folders(self) -> list[str]:
        """Without a card, each is a configuration, unless they are splits or partitions."""
        files = list(filter(_is_parquet, self.files))
        folders = sorted({file.parts[0] for file in files})
        if any(len(file.parts) == 1 for file in files):
            return []
        return [] if any(_split_in(name) or "=" in name for name in folders) else folders


def _inferred(files: list[RepoPath], folder: str) -> Splits:
    """The splits that the files' paths suggest."""
    splits: Splits = defaultdict(list)
    for file in files:
        splits[_split_of(file, folder)].append(file)
    if _is_parquet(files[0]):
        return splits
    # One class or one photo may be called `train` or `test tube`, which makes no split.
    others = splits.pop("", [])
    if len(splits) < 2 or len(others) > len(files) / 2:
        return {"": files}
    if in_folders := [file for file in others if file.parent != RepoPath(folder)]:
        splits[""] = in_folders
    return splits


def _split_of(file: RepoPath, folder: str) -> str:
    if folder and (converted := CONVERTED.fullmatch(str(file))):
        return converted["split"]
    if shard := SHARD.fullmatch(file.name):
        return shard[1]
    return next(filter(None, map(_split_in, file.relative_to(folder).parts)), "")


def _split_in(name: str) -> str:
    words = re.split(r"[-._ \d]", name.lower())
    return next((word for word in words if word in SPLITS or word in SYNONYMS), "")


def _with_usual_names(splits: Splits) -> Splits:
    renamed = dict(splits)
    for synonym, usual in SYNONYMS.items():
        if synonym in renamed and SPLITS[usual] not in map(SPLITS.get, renamed):
            renamed[usual] = renamed.pop(synonym)
    return renamed


def _parquet_links(splits: Splits) -> Links:
    """Files keep their paths, and so their order, if the readers understand those."""
    if all(_is_understood(split, file) for split, file in _pairs(splits)):
        return _in_place(splits)
    links = {}
    for split, files in splits.items():
        for number, file in enumerate(files):
            partitions = (part for part in file.parent.parts if "=" in part)
            shard = f"{split}-{number:05}-of-{len(files):05}.parquet"
            name = shard if split else f"{number:05}-{file.name}"
            links[str(RepoPath(split, *partitions, name))] = str(file)
    return links


def _is_understood(split: str, file: RepoPath) -> bool:
    said = split_in(file.stem) or file.parent.name.lower()
    return not split or (split in SPLITS and SPLITS.get(said) == SPLITS[split])


def _is_in_folder_of(split: str, file: RepoPath) -> bool:
    return split in map(str.lower, file.parent.parts)


def _in_place(splits: Splits) -> Links:
    return {str(file): str(file) for _, file in _pairs(splits)}


def _pairs(splits: Splits) -> Iterator[tuple[str, RepoPath]]:
    return ((split, file) for split, files in splits.items() for file in files)


def _above(candidates: Iterable[RepoPath], files: Iterable[RepoPath]) -> list[RepoPath]:
    """The `candidates` that are in the folder of one of `files`, or in a folder that holds it."""
    folders = {folder for file in files for folder in file.parents}
    return [candidate for candidate in candidates if candidate.parent in folders]


def _shared_levels(files: Iterable[RepoPath]) -> int:
    return len(RepoPath(commonpath([file.parent for file in files])).parts)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_parquet(file: RepoPath) -> bool:
    return file.suffix == ".parquet" and file.name not in METADATA
