"""Runs by name. A sweep's first run is stored as NAME, and later ones as NAME@2 and so on.

To users NAME means its latest run, and NAME@1 its first.
"""

import re
from urllib.parse import quote

from raysweep.errors import InputError, unknown
from raysweep.store import Store
from raysweep.store.records import SweepRecord, TrialRecord

LONGEST_FILE_NAME = 200


def check_name(name: str) -> None:
    if not name.strip() or "/" in name or name.endswith(".py") or name != family(name):
        raise InputError(f"A run's name cannot be empty, hold a /, or end in .py or @N: {name!r}.")
    if len(quote(name, safe="")) > LONGEST_FILE_NAME:
        raise InputError(f"The name {name[:40]!r}… is too long for a file. Pass a shorter --name.")


def family(run: str) -> str:
    """The name without its number."""
    return re.sub(r"@\d+$", "", run)


def numbered(run: str) -> str:
    return f"{run}@1" if run == family(run) else run


def runs_called(name: str, store: Store) -> list[SweepRecord]:
    """The latest first."""
    runs = [store.sweep(run) for run in store.sweep_names() if family(run) == name]
    return sorted(runs, key=lambda run: -run.updated)


def next_name(name: str, store: Store) -> str:
    taken = [
        int(numbered(run).rpartition("@")[2]) for run in store.sweep_names() if family(run) == name
    ]
    return f"{name}@{max(taken) + 1}" if taken else name


def find_run(store: Store, name: str | None, file: str = "") -> SweepRecord:
    """The run that a user means. `file` chooses between sweep files that share a name."""
    if not name:
        return store.sweep()
    if name != family(name):
        return store.sweep(name.removesuffix("@1"))
    if not (runs := runs_called(name, store)):
        raise unknown(f"sweep in {store},", name, store.sweep_names())
    return next((run for run in runs if file and run.file == file), runs[0])


def addresses(store: Store) -> dict[str, str]:
    """What to call each stored run: with its number, if it shares its name."""
    runs = store.sweep_names()
    shared = {family(run) for run in runs if run != family(run)}
    return {run: numbered(run) if family(run) in shared else run for run in runs}


def single_trials(store: Store, runs: list[SweepRecord]) -> list[TrialRecord]:
    """The finished trials that were asked for by themselves, or that none of `runs` shows."""
    searched = (entry for run in runs for entry in run.shelved if entry.role == "search")
    shown = {entry.trial for run in runs for entry in run.entries} | {e.trial for e in searched}
    alone = store.singles()
    chosen = (trial for trial in store.trial_times() if trial in alone or trial not in shown)
    return list(filter(None, map(store.result, chosen)))
