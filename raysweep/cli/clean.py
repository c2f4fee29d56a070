"""The clean command."""

import sys
import time
from collections.abc import Sequence

import typer
from rich.filesize import decimal

from raysweep.data.cache import cached_datasets, delete_cached
from raysweep.files import cache_folder
from raysweep.leaderboard.retention import BEST_ROWS, expendable
from raysweep.store import FOLDERS, Store
from raysweep.store.records import ENDED

DAY = 24 * 3600


def clean_store(store: Store, sweeps: Sequence[str], cache: bool, dry_run: bool, yes: bool) -> None:
    weights: dict[str, int] = {}
    for name in sweeps:
        weights |= expendable(store, sweep := store.sweep(name), sweep.keep or BEST_ROWS)
    leftovers = _leftovers(store)
    decoded = cached_datasets() if cache else []
    sizes = {
        f"{len(weights)} sets of weights outside each run's best rows": sum(weights.values()),
        f"{len(leftovers)} abandoned checkpoints and partial files": sum(leftovers.values()),
    }
    if cache:
        blocks = sum(file.lstat().st_blocks for folder in decoded for file in folder.rglob("*"))
        sizes[f"{len(decoded)} decoded datasets in {cache_folder()}"] = 512 * blocks
    for what, size in sizes.items():
        print(f"{decimal(size):>10}  {what}")
    print(f"Results, pretrained stages, winners and baselines stay in {store}.", flush=True)
    if dry_run or not (weights or leftovers or decoded):
        return
    if sys.stdin.isatty() and not yes:
        typer.confirm("Delete these?", abort=True, err=True)
    store.delete_weights(weights)
    for name in leftovers:
        store.files.delete(name)
    for folder in decoded:
        delete_cached(folder)
    print(f"Freed {decimal(sum(sizes.values()))}.")
    if weights:
        print(f"To train a trial's weights again: {store.command_to_train('ID')}")


def _leftovers(store: Store) -> dict[str, int]:
    """What no sweep will resume from, once it is too old to be a running trial's."""
    entries = (entry for name in store.sweep_names() for entry in store.sweep(name).entries)
    wanted = {stage for entry in entries if entry.status not in ENDED for stage in entry.stages}
    return {
        f"{folder}/{file.name}": file.size
        for folder in FOLDERS
        for file in store.files.list(folder)
        if file.changed < time.time() - DAY
        and (
            file.name.endswith(".partial")
            or (folder == "checkpoints" and file.name.partition(".")[0] not in wanted)
        )
    }
