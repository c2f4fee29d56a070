"""Which weights are worth their disk space. Results and pretrained stages always stay."""

from collections.abc import Iterator
from itertools import islice

from raysweep.leaderboard import Leaderboard, Row, Section
from raysweep.store import Store
from raysweep.store.records import Entry, SweepRecord
from raysweep.store.runs import single_trials

BEST_ROWS = 3
BYTES_PER_SWEEP = 20 << 30


def expendable(store: Store, sweep: SweepRecord, keep: int | None) -> dict[str, int]:
    """The stages of this run that nothing in the store wants, with their sizes.

    Without `keep`, the worst go only as far as the run's share of the disk requires.
    """
    sizes = store.weight_sizes()
    stages = (entry.stages[-1] for entry in (*sweep.entries, *sweep.shelved))
    own = {stage: sizes[stage] for stage in stages if stage in sizes}
    excess = sum(own.values()) - (0 if keep else BYTES_PER_SWEEP)
    if excess <= 0:
        return {}
    wanted, chosen = _wanted_in_store(store, sweep), {}
    for stage in dict.fromkeys(entry.stages[-1] for entry in _worst_first(sweep)):
        if excess > 0 and stage in own and stage not in wanted:
            chosen[stage] = own[stage]
            excess -= own[stage]
    return chosen


def _worst_first(sweep: SweepRecord) -> list[Entry]:
    """A search's own trials go before any row that is ranked."""
    rows = sorted(Leaderboard.of(sweep).rows, key=lambda r: (r.role == "search", r.rank or 0))
    return [*sweep.shelved, *(entry for row in reversed(rows) for entry in row.entries)]


def _wanted_in_store(store: Store, current: SweepRecord) -> set[str]:
    """Runs and single trials share stages, so each has a say."""
    runs = [current, *(store.sweep(name) for name in store.sweep_names() if name != current.name)]
    wanted = {stage for run in runs for stage in _wanted(run)}
    for record in single_trials(store, runs):
        start = str(record.config.get("model.weights"))
        earlier = store.result(start) if start.isalnum() else None
        wanted.update(record.stages, earlier.stages if earlier else [start])
    return wanted


def _wanted(sweep: SweepRecord) -> Iterator[str]:
    for entry in (*sweep.entries, *sweep.shelved):
        yield from entry.stages if entry.only_pretrains else entry.stages[:-1]
    # Any of these may once have been a winner.
    yield from (entry.stages[-1] for entry in sweep.shelved if entry.role != "search")
    for section in Leaderboard.of(sweep).sections:
        yield from (entry.stages[-1] for entry in _wanted_entries(section, sweep))


def _wanted_entries(section: Section, sweep: SweepRecord) -> Iterator[Entry]:
    if not sweep.objectives:  # no row is worse than another, so each keeps a seed
        for row in section.rows:
            yield from (entry for entry in row.entries if entry.seed == row.entries[0].seed)
    keep = sweep.keep or BEST_ROWS
    kept: list[Row | None] = [section.winner, section.baseline]
    for row in section.rows:
        is_among_best = 0 < (row.rank or 0) <= keep or (row.pareto and not sweep.keep)
        if is_among_best or row.role == "baseline" or row.status != "finished":
            kept.append(row)
    for target in section.targets if sweep.objectives else ():
        finished = [row for row in section.ranking(target) if row.status == "finished"]
        kept += finished[:1]  # what `export --target` takes
        if not any(row.role in ("grid", "finalist") for row in finished):
            kept += islice((row for row in finished if row.role == "search"), keep)
    yield from (entry for row in kept if row for entry in row.entries)
