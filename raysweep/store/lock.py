"""Taking turns, among the processes that see the store's local folder."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote

from filelock import FileLock, Timeout

from raysweep.errors import InputError
from raysweep.store import Store


def naming_lock(store: Store) -> FileLock:
    """Held while a run chooses its name, until it is on record under it."""
    return FileLock(store.local / "sweeps" / ".lock")


@contextmanager
def training_lock(store: Store, stage: str) -> Iterator[Callable[[], bool]]:
    """A function that tries to take the lock, without waiting. It is held until the block ends."""
    lock = FileLock(file := store.local / "locks" / stage, thread_local=False)

    def try_to_take() -> bool:
        with suppress(Timeout):
            lock.acquire(blocking=False)
        return lock.is_locked

    try:
        yield try_to_take
    finally:
        if lock.is_locked:
            file.unlink(missing_ok=True)
            lock.release()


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
