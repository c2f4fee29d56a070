"""One driver at a time for each sweep, among the processes that see the store's local folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from filelock import FileLock, Timeout

from raysweep.errors import InputError
from raysweep.store import Store


@contextmanager
def only_driver(store: Store, sweep: str, seconds: float = 1) -> Iterator[None]:
    lock = FileLock(store.local / "sweeps" / f".{quote(sweep, safe='')}.lock", timeout=seconds)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{sweep} is already running. See it with `raysweep leaderboard`."
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_driven_here(store: Store, sweep: str) -> bool:
    try:
        with only_driver(store, sweep, seconds=0):
            return False
    except InputError:
        return True
