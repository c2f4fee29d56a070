"""Which weights are worth their disk space. Results and pretrained stages always stay."""

from raysweep.leaderboard import Leaderboard
from raysweep.store import Store
from raysweep.store.records import SweepRecord

BEST_ROWS = 3
BYTES_PER_SWEEP = 20 << 30


def expendable(store: Store, sweep: SweepRecord, keep: int | None) -> dict[str, int]:
    """Stages that can go, with their sizes: all but the `keep` best rows' and the baseline's.

    Without `keep`, the worst go only as far as the sweep's share of the disk requires.
    """
    sizes = store.weight_sizes()
    best_first = (entry.stages[-1] for row in Leaderboard.of(sweep).rows for entry in row.entries)
    stages = [*best_first, *(entry.stages[-1] for entry in sweep.shelved)]
    own = {stage: sizes[stage] for stage in stages if stage in sizes}
    excess = sum(own.values()) - (0 if keep else BYTES_PER_SWEEP)
    if excess <= 0:
        return {}
    needed = _needed(sweep, keep or BEST_ROWS)
    for name in store.sweep_names():
        if name != sweep.name:
            needed |= _needed(other := store.sweep(name), other.keep or BEST_ROWS)

    chosen = {}
    for stage in reversed(own):
        if excess > 0 and stage not in needed:
            chosen[stage] = own[stage]
            excess -= own[stage]
    return chosen


def _needed(sweep: SweepRecord, keep: int) -> set[str]:
    rows = Leaderboard.of(sweep).rows
    unranked = [row for row in rows if row.status == "finished"] * (not any(r.rank for r in rows))
    kept = [
        row for row in rows if row.role in ("baseline", "selected") or 0 < (row.rank or 0) <= keep
    ]
    needed = {entry.stages[-1] for row in (*kept, *unranked[:keep]) for entry in row.entries}
    for entry in sweep.entries:
        is_done_with = entry.status == "finished" and not entry.only_pretrains
        needed.update(entry.stages[:-1] if is_done_with else entry.stages)
    return needed | {entry.stages[-1] for entry in sweep.shelved if entry.only_pretrains}
