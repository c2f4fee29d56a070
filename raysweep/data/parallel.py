"""Work on many images, with every core and a progress bar."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from raysweep.console import progress_bars

Item = TypeVar("Item")
Result = TypeVar("Result")

CHUNK = 256
# Worker processes take half a second to start, which a few images do not repay.
FEWEST_FOR_WORKERS = 1000


def in_chunks(
    function: Callable[[list[Item]], Result], items: Iterable[Item], total: int, title: str
) -> Iterator[Result]:
    """`function` of each chunk of `items`, in order. Only a few chunks are in memory at once."""
    from joblib import Parallel, delayed

    remaining = iter(items)
    chunks = iter(lambda: list(islice(remaining, CHUNK)), [])
    workers = -1 if total >= FEWEST_FOR_WORKERS else 1
    parallel = Parallel(workers, return_as="generator", max_nbytes=None, batch_size=1)
    with progress_bars() as bars:
        bar = bars.add_task(title, total=total)
        for result in parallel(map(delayed(function), chunks)):
            bars.advance(bar, CHUNK)
            yield result
