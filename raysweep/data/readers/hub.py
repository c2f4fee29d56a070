"""Datasets on the Hugging Face hub, through the Parquet files that it keeps for them."""

from pathlib import Path

from raysweep.data.readers.base import SPLITS
from raysweep.data.readers.parquet import ParquetReader
from raysweep.errors import InputError, MissingData

# The hub converts datasets that were uploaded in another format, and keeps those files here.
REVISIONS = ("main", "refs/convert/parquet")


def read_hub(source: str) -> ParquetReader:
    """`source` is `owner/name`, or `owner/name/configuration`."""
    from huggingface_hub import snapshot_download

    owner, name, *configuration = source.split("/")
    pattern = "/".join([*configuration, "*.parquet"])
    for revision in REVISIONS:
        try:
            folder = snapshot_download(
                f"{owner}/{name}", repo_type="dataset", revision=revision, allow_patterns=pattern
            )
        except Exception as error:  # the hub's client has no common base for its errors
            raise MissingData(
                f"{source} is not a path, and the Hugging Face hub did not give Parquet files for "
                f"a dataset of that name ({type(error).__name__})."
            ) from None
        root = Path(str(folder), *configuration)
        if files := sorted(root.rglob("*.parquet")):
            parts = (file.relative_to(root).parts[:-1] for file in files)
            if len(found := {p[0] for p in parts if p and p[0] not in SPLITS}) > 1:
                raise InputError(
                    f"{source} has several configurations. "
                    f"Add one to its name, as in {source}/{min(found)}."
                )
            return ParquetReader([str(file) for file in files])
    raise MissingData(f"The Hugging Face dataset {source} has no Parquet files.")
