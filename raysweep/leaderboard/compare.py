"""Several sweeps as one, if their results can be ranked together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from raysweep.errors import InputError
from raysweep.leaderboard import short
from raysweep.store.records import SweepRecord

# What a figure means depends on these. Everything else is a method to compare.
PROTOCOL = ("ood.score", "train.keep")


def merged(sweeps: Sequence[SweepRecord]) -> SweepRecord:
    first = sweeps[0]
    if len(sweeps) == 1:
        return first
    for other in sweeps[1:]:
        if differences := list(_differences(first, other)):
            lines = [f"{first.name} and {other.name} cannot be ranked together:", *differences]
            raise InputError("\n  ".join(lines))
    common = set.intersection(*(set(sweep.config) for sweep in sweeps)) - {"seed"}
    unlike = [
        key for key in first.config if key in common and len({s.config[key] for s in sweeps}) > 1
    ]
    entries = [
        replace(
            entry,
            settings={
                "sweep": sweep.name,
                **{k: sweep.config[k] for k in unlike},
                **entry.settings,
            },
        )
        for sweep in sweeps
        for entry in sweep.entries
    ]
    return replace(
        first,
        name=", ".join(sweep.name for sweep in sweeps),
        config={key: value for sweep in sweeps for key, value in sweep.config.items()},
        recipe=first.recipe if len({sweep.recipe for sweep in sweeps}) == 1 else "",
        notes=[note for sweep in sweeps for note in sweep.notes],
        entries=entries,
    )


def _differences(one: SweepRecord, other: SweepRecord) -> Iterator[str]:
    if (one.objectives, one.per) != (other.objectives, other.per):
        yield f"they select on {_rule(one)} and on {_rule(other)}"
    names = one.fingerprints.keys() | other.fingerprints.keys()
    sets = sorted(
        name for name in names if one.fingerprints.get(name) != other.fingerprints.get(name)
    )
    keys = (key for key in one.config if key in PROTOCOL or (sets and key.startswith("data.")))
    for key in keys:
        if one.config[key] != other.config.get(key):
            yield f"{key} is {short(one.config[key])} and {short(other.config.get(key))}"
    if sets:
        yield f"their images differ in {', '.join(sets)}"


def _rule(sweep: SweepRecord) -> str:
    return " per ".join([", ".join(sweep.objectives) or "nothing", *sweep.per])
