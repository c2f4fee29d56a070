"""Datasets on the Hugging Face hub, fetched once at one commit and linked into a local folder."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock
from huggingface_hub import HfApi, errors
from huggingface_hub.repocard import metadata_load
from huggingface_hub.utils import disable_progress_bars
from yaml import YAMLError

from raysweep.console import progress_bars, stderr
from raysweep.data.readers.base import is_hidden
from raysweep.data.readers.hub_layout import Links, Repository
from raysweep.errors import InputError, MissingData, StoreError, redact
from raysweep.files import Folder, cache_folder
from raysweep.hashing import digest

# The hub converts datasets that were uploaded in another format, and keeps those files here.
CONVERSION = "refs/convert/parquet"
CARD = "README.md"
DOWNLOADS_AT_ONCE = 8
MOST_BARS = 20  # the hub's client draws one for each file


@dataclass(frozen=True)
class Pin:
    """What a source stood for when this machine first fetched it."""

    commit: str
    links: Links


class NoSuchRevision(MissingData):
    """The dataset exists, but not with that branch, tag or commit."""


def fetch_from_hub(source: str) -> Path:
    """A folder with the files of `owner/name[/configuration][@revision]`.

    A source keeps the commit that it first had, so it needs no network again.
    """
    path, _, revision = source.partition("@")
    owner, name, *rest = path.split("/", 2)
    dataset, configuration = f"{owner}/{name}", "".join(rest)
    home = cache_folder() / "hub" / f"{name}-{digest(path)}"
    record = home / _pin_name(revision)
    try:
        with FileLock(f"{home}.lock"):
            stored = _stored_pin(record)
            pin = stored or _choose(dataset, configuration, revision)
            _link(dataset, pin, home / pin.commit)
            if not stored:
                for alias in {revision, pin.commit}:
                    Folder(home).write(_pin_name(alias), json.dumps(vars(pin)).encode())
    except OSError as error:
        raise StoreError(f"Cannot keep {source} in the cache {home}: {error}.") from None
    if not (revision and pin.commit.startswith(revision)):
        stderr.print(f"{source} is pinned to {path}@{pin.commit}. To update it, delete {record}")
    return home / pin.commit


def _pin_name(revision: str) -> str:
    return f"pin-{digest(revision)}.json"


def _stored_pin(record: Path) -> Pin | None:
    try:
        return Pin(**json.loads(record.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        raise InputError(f"{record} is damaged. Delete it and run again.") from None


def _choose(dataset: str, configuration: str, revision: str) -> Pin:
    own = _repository(dataset, revision or "main")
    configuration = own.configuration(configuration)
    # The conversion is of the main branch only.
    if not revision and not own.has_parquet(configuration):
        with suppress(NoSuchRevision):
            if pin := _usable_conversion(own, configuration):
                return pin
    try:
        return Pin(own.commit, own.links(configuration))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged_card(dataset, error) from None


def _usable_conversion(own: Repository, configuration: str) -> Pin | None:
    converted = _repository(own.name, CONVERSION)
    configuration = converted.configuration(configuration)
    has_failed = own.has(configuration) and not converted.has_parquet(configuration)
    if has_failed or converted.is_partial(configuration):
        return None
    links = converted.links(configuration)
    first = _download(converted.name, converted.commit, min(links.values()))
    return Pin(converted.commit, links) if _holds_images(first) else None


def _holds_images(file: Path) -> bool:
    """The conversion of loose or zipped images has their paths, but not their bytes."""
    try:
        first_row = next(pq.ParquetFile(file).iter_batches(1)).to_pylist()[0]
    except (pa.ArrowException, StopIteration):
        return False
    cells = (cell.get("bytes") if isinstance(cell, dict) else cell for cell in first_row.values())
    return any(isinstance(cell, bytes) for cell in cells)


def _repository(dataset: str, revision: str) -> Repository:
    with _explained(dataset, revision):
        commit = str(HfApi().dataset_info(dataset, revision=revision, expand=["sha"]).sha)
        names = HfApi().list_repo_files(dataset, repo_type="dataset", revision=commit)
    files = [file for file in map(PurePosixPath, names) if not any(map(is_hidden, file.parts))]
    if CARD not in names:
        return Repository(dataset, commit, files, "", {})
    card = _download(dataset, commit, CARD)
    try:
        entries = (metadata_load(card) or {}).get("configs") or []
        configurations = {str(entry["config_name"]): entry for entry in entries}
    except (YAMLError, KeyError, TypeError, ValueError) as error:
        raise _damaged_card(dataset, error) from None
    return Repository(dataset, commit, files, card.read_text("utf-8"), configurations)


def _damaged_card(dataset: str, error: Exception) -> InputError:
    return InputError(f"The configurations in the {CARD} of {dataset} cannot be read: {error!r}")


def _link(dataset: str, pin: Pin, folder: Path) -> None:
    """Links go into the hub client's cache. Files that have been deleted there come back."""

    def fetch(name: str) -> None:
        target, link = _download(dataset, pin.commit, pin.links[name]), folder / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(target)

    missing = [name for name in pin.links if not (folder / name).exists()]
    if len(missing) > MOST_BARS:
        disable_progress_bars()
    with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool, progress_bars() as bars:
        bar = bars.add_task(f"Fetching {dataset}", total=len(missing))
        for _ in pool.map(fetch, missing):
            bars.advance(bar)


def _download(dataset: str, commit: str, file: str) -> Path:
    with _explained(dataset, commit):
        return Path(HfApi().hf_hub_download(dataset, file, repo_type="dataset", revision=commit))


@contextmanager
def _explained(dataset: str, revision: str) -> Iterator[None]:
    log_in = "log in with `hf auth login`, or set HF_TOKEN"
    try:
        yield
    except errors.GatedRepoError:
        raise MissingData(
            f"{dataset} is gated. Accept its terms at {HfApi().endpoint}/datasets/{dataset}, "
            f"and {log_in}."
        ) from None
    except errors.RepositoryNotFoundError:
        raise MissingData(
            f"{dataset} is neither a path nor a public dataset on the Hugging Face hub. "
            f"If it is private, {log_in}."
        ) from None
    except errors.RevisionNotFoundError:
        raise NoSuchRevision(f"{dataset} has no revision {revision} on the hub.") from None
    except Exception as error:  # the hub's client has no common base for its errors
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
        raise MissingData(
            f"{dataset} is not a path, and could not be fetched from the Hugging Face hub: "
            f"{redact(str(cause or error))}"
        ) from None
