"""A sweep with the user's options applied, checked before anything starts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from optuna.pruners import BasePruner

from raysweep.config import Config, Overrides
from raysweep.data.library import Library
from raysweep.data.splits import ImageSet
from raysweep.errors import InputError, unknown
from raysweep.hashing import digest
from raysweep.leaderboard import short
from raysweep.recipes.demo import shrink
from raysweep.search.clock import Clock
from raysweep.search.definition import SweepDefinition
from raysweep.search.space import Grid, Search, interpret
from raysweep.settings import Value, plain
from raysweep.store import Store
from raysweep.store.records import Entry, Role, SweepRecord
from raysweep.training.validation import validation_names
from raysweep.trial import Trial

EARLIEST_PRUNING = 0.5
SETTLING = 0.1  # the share of a schedule in which the order settles after the rate has dropped
# Raise it when the pruner judges otherwise. Trials that it pruned are then judged again.
PRUNING_REVISION = 2

Planned = tuple[Entry, Trial]


@dataclass(frozen=True)
class Plan:
    name: str
    sweep: SweepDefinition
    library: Library
    store: Store
    pins: Overrides = field(default_factory=dict)
    demo: bool = False
    command: str = ""
    clock: Clock = field(default_factory=Clock)
    _searched: dict[str, Planned] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def space(self) -> Grid | Search:
        return interpret(self.sweep.space, self.pins, self.sweep.seeds)

    @cached_property
    def base(self) -> Config:
        return self.config({})

    @cached_property
    def _base_values(self) -> dict[str, Value]:
        return self.base.effective()

    @cached_property
    def targets(self) -> list[str]:
        return self.targets_of(self.base)

    def targets_of(self, config: Config) -> list[str]:
        """The domains to hold out in turn, or one empty name."""
        return config.targets(self.library) or [""]

    @property
    def seeds(self) -> range:
        """Those that the ranked rows run on. A search keeps the base seed for itself."""
        first = self.base.run.seed + isinstance(self.space, Search)
        return range(first, first + self.sweep.seeds)

    @cached_property
    def start(self) -> list[dict[str, Any]]:
        """Optuna's parameters at the points that the search begins with."""
        if not isinstance(self.space, Search):
            return []
        points = [{key: plain(value) for key, value in point.items()} for point in self.sweep.start]
        try:
            return [self.space.at(point)[0] for point in points]
        except InputError as error:
            cause = error.__cause__
            raise InputError(f"A start point is not in the sweep's space. {cause}") from None

    @cached_property
    def prune_after(self) -> float | None:
        """By default not before the rate's first drop, which reorders close settings."""
        if self.sweep.prune_after != "auto":
            return self.sweep.prune_after
        drop = min(self.examples[0].stages[-1].schedule.lr_drops, default=0)
        return round(max(EARLIEST_PRUNING, drop + SETTLING), 2)

    def config(self, overrides: Overrides, baseline: bool = False) -> Config:
        config = self.sweep.config.set(overrides)
        # A pin that changed what defines the baseline would leave the sweep without one.
        pins = {key: v for key, v in self.pins.items() if not (baseline and key in overrides)}
        return (shrink(config) if self.demo else config).set(pins)

    def entry(self, role: Role, overrides: Overrides, seed: int, target: str) -> Planned:
        fold = {"seed": seed} | ({"data.target": target} if target else {})
        config = self.config(overrides, role == "baseline").set(fold)
        trial, effective = Trial.plan(config, self.library, self.store), config.effective()
        # A row spans its targets, so the target is none of its settings.
        keys = (*self.sweep.ranked_apart, *(key for key in overrides if key != "data.target"))
        settings = {key: effective[key] for key in keys if key in effective}
        base, apart = self._base_values, {*settings, "seed", "data.target"}
        entry = Entry(
            trial=trial.id,
            stages=[*filter(None, [trial.stages[0].stored_start]), *(s.id for s in trial.stages)],
            only_pretrains=trial.stages[-1].is_pretraining,
            role=role,
            settings=settings,
            implied={
                k: effective[k]
                for k in effective
                if k not in apart and (k, effective[k]) not in base.items()
            },
            seed=seed,
            target=target,
        )
        return entry, trial

    def on_every_seed(self, role: Role, overrides: Overrides, target: str) -> Iterator[Planned]:
        return (self.entry(role, overrides, seed, target) for seed in self.seeds)

    def searched(self, params: Mapping[str, Any], target: str) -> Planned:
        if (key := repr((sorted(params.items()), target))) not in self._searched:
            self._searched[key] = self._at(params, target)
        entry, trial = self._searched[key]
        return replace(
            entry, selection=trial.selection_id, pruning=self._pruning, history=[]
        ), trial

    @cached_property
    def _pruning(self) -> str:
        """A hash of the objectives and the rule by which trials are pruned."""
        rule = _options(self.sweep.pruner) if self.sweep.pruner else self.prune_after
        return digest(PRUNING_REVISION, list(self.sweep.objectives.items()), rule)

    def _at(self, params: Mapping[str, Any], target: str) -> Planned:
        assert isinstance(self.space, Search)
        used, overrides = self.space.at(params)
        entry, trial = self.entry("search", overrides, self.base.run.seed, target)
        entry.params = used
        return entry, trial

    @cached_property
    def fixed(self) -> list[Planned]:
        """The trials known beforehand, each once: the baseline's and a grid's."""
        cells = self.space.cells if isinstance(self.space, Grid) else []
        rows: list[tuple[Role, Overrides]] = []
        if self.sweep.baseline is not None:
            rows += [("baseline", {**own, **self.sweep.baseline}) for own in self._protocols()]
        rows += [("grid", cell) for cell in cells]
        planned: dict[str, Planned] = {}
        for role, overrides in rows:
            for target in self.targets_of(self.config(overrides, role == "baseline")):
                for entry, trial in self.on_every_seed(role, overrides, target):
                    planned.setdefault(trial.id, (entry, trial))
        return list(planned.values())

    def _protocols(self) -> list[Overrides]:
        """For each ranking and target, the settings that its rows and its baseline share."""
        if isinstance(self.space, Search):
            return [self.space.constants]
        shared: dict[str, dict[str, object]] = {}
        for cell, constants in zip(self.space.cells, self.space.constants, strict=True):
            apart = {k: cell[k] for k in (*self.sweep.ranked_apart, "data.target") if k in cell}
            own = {**constants, **apart}
            earlier = shared.setdefault(str(apart), own)
            shared[str(apart)] = {k: v for k, v in earlier.items() if k in own and own[k] == v}
        return list(shared.values()) or [{}]

    @cached_property
    def examples(self) -> list[Trial]:
        """Trials that a search might ask for, with its bounds and choices among them."""
        return [self._at(point, target)[1] for point in self._samples for target in self.targets]

    @cached_property
    def _samples(self) -> list[Mapping[str, Any]]:
        if not isinstance(self.space, Search):
            return []
        return [*self.start, *self.space.extremes, *self.space.random_points(20, seed=0)]

    def _by_fold(self) -> Iterator[tuple[list[str], Trial]]:
        """Each trial known beforehand, with the names of its ranking and its target."""
        for trial in (*self.examples, *(trial for _, trial in self.fixed)):
            effective = trial.config.effective()
            fold = [short(effective.get(key)) for key in self.sweep.ranked_apart]
            yield [*fold, *filter(None, self.targets_of(trial.config))], trial

    def blank_record(self, name: str) -> SweepRecord:
        """The sweep's protocol, with no entries yet."""
        sets: dict[str, ImageSet] = {}
        for fold, trial in self._by_fold():
            for part, images in trial.data.sets().items():
                sets.setdefault(", ".join([*fold, part]), images)
        return SweepRecord(
            name=name,
            objectives=self.sweep.objectives,
            config=self.base.effective(),
            store_option=self.store.option,
            keep=self.sweep.keep,
            recipe=self.base.recipe,
            command=self.command,
            file=self.base.origin,
            fingerprints={part: images.fingerprint for part, images in sets.items()},
            sizes={part: len(images) for part, images in sets.items()},
            copies=self.library.copies(),
            per=self.sweep.ranked_apart,
        )

    def check(self) -> None:
        """Raise InputError for whatever would fail later. Settings go first, as data takes time."""
        if isinstance(self.space, Search):
            if not self.sweep.objectives:
                raise InputError('A search needs an objective, such as maximize="val/accuracy".')
            cells = [self.space.at(point)[1] for point in self._samples]
        else:
            cells = self.space.cells
        for cell in (*cells, self.sweep.baseline or {}):
            self.config(cell).model.check()
            if "seed" in cell:
                raise InputError("seed cannot be in a space or a baseline: use `seeds`.")
            if isinstance(self.space, Search) and ("data.target" in cell or self.sweep.per):
                raise InputError(
                    "Only a grid can vary data.target or use `per`. A search runs once for each "
                    "domain in the base config's data.target."
                )
        if strangers := set(self.sweep.ranked_apart).difference(self.base.effective()):
            raise unknown("setting in `per`,", strangers.pop(), self.base.effective())
        tested: dict[str, bytes] = {}
        for fold, trial in self._by_fold():
            images = trial.data.test.digests.tobytes() if trial.data.test else b""
            if self.sweep.objectives and tested.setdefault(str(fold), images) != images:
                raise InputError(
                    "Rows that are ranked together must have the same test images. "
                    'Name the data setting that varies in `per`, as in per="data.source".'
                )
            available = validation_names(trial.stages[-1])
            if missing := set(self.sweep.objectives).difference(available):
                raise InputError(
                    f"The sweep selects on {missing.pop()}, but its trials give "
                    f"{', '.join(available) or 'no validation metrics'}. "
                    "Validation needs data.val_fraction above 0, and val/auroc needs data.ood_val."
                )


def _options(pruner: BasePruner) -> object:
    """Its class and its plain attributes, with those of a pruner that it wraps."""
    plain_values = {
        name: _options(value) if isinstance(value, BasePruner) else value
        for name, value in vars(pruner).items()
        if isinstance(value, BasePruner | int | float | str | None)
    }
    return type(pruner).__qualname__, plain_values
