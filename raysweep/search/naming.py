"""Which run a command goes on with. It never takes over one that it would leave anything out of."""

from collections import Counter
from pathlib import Path

from raysweep.errors import InputError
from raysweep.search.plan import Plan
from raysweep.search.space import Search
from raysweep.store.records import Entry, SweepRecord
from raysweep.store.runs import next_name, runs_called


def choose_run(plan: Plan) -> tuple[str, list[SweepRecord]]:
    """The run's name, and the stored runs that it can take suggestions from, its own first."""
    related = runs_called(plan.name, plan.store)
    for run in sorted(related, key=lambda run: -len(run.entries)):
        if _is_same_file(run, plan) and _is_part_of(run, plan):
            return run.name, [run, *(other for other in related if other is not run)]
    return next_name(plan.name, plan.store), related


def _is_same_file(run: SweepRecord, plan: Plan) -> bool:
    """One that is gone may have been moved here."""
    return run.file == plan.base.origin or not Path(run.file).is_file()


def _is_part_of(run: SweepRecord, plan: Plan) -> bool:
    fixed = {(entry.role, entry.trial) for entry, _ in plan.fixed}
    suggestions = Counter(entry.target for entry in run.entries if entry.role == "search")
    finalists = Counter((e.target, e.seed) for e in run.entries if e.role == "finalist")

    def is_planned(entry: Entry) -> bool:
        if entry.role in ("baseline", "grid"):
            return (entry.role, entry.trial) in fixed
        if not isinstance(plan.space, Search) or entry.target not in plan.targets:
            return False
        if entry.role == "finalist":  # more trials may yet displace it
            return entry.seed in plan.seeds
        try:
            return plan.searched(entry.params, entry.target)[1].id == entry.trial
        except InputError:
            return False

    return (
        (run.objectives, run.per) == (plan.sweep.objectives, plan.sweep.ranked_apart)
        and max(suggestions.values(), default=0) <= plan.sweep.trials
        and max(finalists.values(), default=0) <= plan.sweep.finalists
        and all(map(is_planned, run.entries))
    )
