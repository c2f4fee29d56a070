"""A run's searches as Optuna studies, made from its record on any machine that has the store."""

from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    json_to_distribution,
)
from optuna.trial import TrialState

from raysweep.leaderboard.selection import directions
from raysweep.store import Store
from raysweep.store.records import Entry, SweepRecord

# A trial that diverged counts as a poor one, and a failure says nothing about its settings.
STATES = {
    "finished": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}

optuna.logging.set_verbosity(optuna.logging.ERROR)


def studies_of(run: SweepRecord, store: Store) -> dict[str, optuna.Study]:
    """By held-out domain, with the trials that have ended."""
    searched = [entry for entry in run.entries if entry.role == "search"]
    observed = _observed_distributions([entry.params for entry in searched])
    studies = {}
    for target in dict.fromkeys(entry.target for entry in searched):
        name = f"{run.name} {target}".strip()
        study = optuna.create_study(study_name=name, directions=directions(run.objectives))
        study.add_trials(
            _frozen(entry, list(run.objectives), observed, store)
            for entry in searched
            if entry.target == target and entry.status in STATES
        )
        studies[target] = study
    return studies


def _frozen(
    entry: Entry, objectives: list[str], observed: Mapping[str, BaseDistribution], store: Store
) -> optuna.trial.FrozenTrial:
    stored = {name: json_to_distribution(text) for name, text in entry.distributions.items()}
    record = store.trial(entry.trial) if len(objectives) == 1 else None
    curve = record.curves.get(objectives[0], []) if record else []
    return optuna.create_trial(
        state=STATES[entry.status],
        values=[entry.metrics[name] for name in objectives] if entry.status == "finished" else None,
        params=entry.params,
        distributions=stored or {name: observed[name] for name in entry.params},
        intermediate_values=dict(enumerate(curve, 1)),
        user_attrs={"id": entry.trial},
    )


def _observed_distributions(points: Sequence[Mapping[str, Any]]) -> dict[str, BaseDistribution]:
    """For runs stored in format 1, which kept their points but not their space."""
    found: dict[str, BaseDistribution] = {}
    for name in {name for point in points for name in point}:
        values = [point[name] for point in points if name in point]
        if all(isinstance(value, float) for value in values):
            found[name] = FloatDistribution(min(values), max(values))
        else:
            found[name] = CategoricalDistribution(list(dict.fromkeys(values)))
    return found
