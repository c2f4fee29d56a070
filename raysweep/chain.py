"""The stages that a configuration asks for."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from raysweep.config import Config
from raysweep.data.assembly import Use
from raysweep.data.library import Library
from raysweep.data.settings import DataSettings
from raysweep.data.splits import Splits
from raysweep.errors import InputError, MissingWeights, unknown
from raysweep.evaluation.checks import check_scores
from raysweep.leaks import Pretraining, checked_pretraining, checked_weights
from raysweep.models import hub, weights
from raysweep.models.network import CLASSIFIER
from raysweep.models.weights import Weights
from raysweep.recipes import RECIPES
from raysweep.store import Store
from raysweep.training.schedule import SAME, Schedule
from raysweep.training.stage import Stage


def plan_stages(config: Config, library: Library, store: Store | None) -> tuple[Stage, ...]:
    """Each pretraining stage and then the classifier's, with their data fetched and checked."""
    pretraining, classifying = config.pretrain_tasks(), config.train_tasks()
    if not (pretraining or classifying or config.pretrain.recipe):
        raise InputError("With train.objective=none and pretrain.tasks=none, nothing would train.")
    config.model.check()
    first = _initial_weights(config, library, store)
    start: Stage | Weights | None = first
    wants_edges = any(task.prefers_edges for tasks in pretraining for task in tasks)
    model = config.model.architecture(
        start.sees_edges if isinstance(start, Weights) else wants_edges
    )
    data = _data(config, library) if classifying else None
    notes = [*checked_weights(first.name, first.history, data, store)] if first and data else []

    stages: list[Stage] = []
    own = config.pretrain
    if own.recipe:
        stages, pretraining = list(plan_stages(_earlier_recipe(config), library, store)), []
        start = stages[-1]
        if data:  # these stages are another sweep's trials, so their images cannot change
            images = Pretraining.of(own.source, start.data)
            notes += checked_pretraining(images, data, can_change=False)[1]
    for tasks in pretraining:
        use: Use = "labelled images" if own.source == SAME and classifying else "images"
        if any(task.needs_labels for task in tasks):
            use = "labels"
        pooled = library.pooled(_pretraining_data(config), use)
        if data and own.source != SAME:
            images = Pretraining.of(own.source, pooled)
            train, left_out = checked_pretraining(images, data, can_change=True)
            pooled, notes = replace(pooled, train=train), [*notes, *left_out]
        start = Stage(
            model=model,
            tasks=tasks,
            schedule=own.schedule(tasks[0].pretraining(own.chosen()), config.train),
            data=pooled,
            seed=_pretraining_seed(config),
            workers=own.workers or config.run.workers,
            start=start,
        )
        stages.append(start)
    if data:
        data = replace(data, notes=(*data.notes, *notes))
        schedule = Schedule().changed(
            {key: getattr(config.train, key) for key in Schedule().values()}
        )
        if most := config.train.largest_batch:
            share = max(2 * config.run.workers, most // len(data.train.domain_names))
            schedule = replace(schedule, batch_size=min(schedule.batch_size, share))
        stages.append(
            Stage(model, classifying, schedule, data, config.run.seed, config.run.workers, start)
        )
    for stage in stages:
        stage.check()
    if stages[-1].classifies:
        check_scores(config.ood, stages[-1].site)
    return tuple(stages)


def _data(config: Config, library: Library) -> Splits:
    objective = config.train_tasks()[0]
    return (
        library.splits(config.data)
        if objective.head_name == CLASSIFIER
        else library.annotated(config.data)
    )


def _earlier_recipe(config: Config) -> Config:
    """A whole recipe as the pretraining, so that its own sweep's trials serve as the stage."""
    own = config.pretrain
    if own.recipe not in RECIPES:
        raise unknown("pretrain.recipe", str(own.recipe), RECIPES)
    schedule = own.chosen() | config.train.execution()
    chosen = {f"train.{key}": value for key, value in schedule.items()}
    chosen |= {
        "data.source": own.source,
        "data.limit": own.limit or config.data.limit,
        "data.skip_unreadable": config.data.skip_unreadable,
        "train.tasks": own.tasks,
    }
    chosen |= {"seed": _pretraining_seed(config), "workers": own.workers or config.run.workers}
    recipe = replace(RECIPES[own.recipe](), model=config.model, tasks=config.tasks)
    return recipe.set(chosen | ({"data.size": own.size} if own.size else {}))


def _pretraining_seed(config: Config) -> int:
    shared = config.pretrain.seed
    return config.run.seed if shared is None or not config.train_tasks() else shared


def _pretraining_data(config: Config) -> DataSettings:
    """ImageNet's usual geometry: resize to 256, and evaluate on the central 224."""
    if config.pretrain.source == SAME:
        return config.data
    shared = DataSettings(
        zoom=256 / 224, test_fraction=0, size=config.pretrain.size or config.data.size
    )
    return replace(
        shared,
        source=config.pretrain.source,
        limit=config.pretrain.limit or config.data.limit,
        skip_unreadable=config.data.skip_unreadable,
    )


def _initial_weights(config: Config, library: Library, store: Store | None) -> Weights | None:
    if (name := config.model.weights) is None:
        return config.model.published_weights(config.data.size)
    if "#" in name and not library.path(name).is_file():
        name, _, choice = name.rpartition("#")
        return _named_weights(name, library, store).choose(choice)
    return _named_weights(name, library, store)


def _named_weights(name: str, library: Library, store: Store | None) -> Weights:
    if (file := library.path(name)).is_file():
        parsed = weights.parse(name, content := file.read_bytes())
        if store and not parsed.history.images:
            source = _exported_trial(file) or _stage_holding(parsed.id, len(content), store)
            return _with_history(parsed, source or file.stem, store)
        return parsed
    if store and name.isalnum() and ((result := store.result(name)) or store.stage(name)):
        try:
            content = store.weights(result.stages[-1] if result else name)
        except MissingWeights as error:
            again = store.command_to_train(name if result else "ID_OF_ITS_TRIAL")
            raise InputError(f"{error} Train them again with: {again}") from None
        return _with_history(weights.parse(name, content), name, store)
    hint = " Give a Hugging Face model as model.backbone." if name.startswith(hub.PREFIX) else ""
    raise InputError(
        f"model.weights={name} is neither a file nor the id of a stored trial or stage.{hint}"
    )


def _with_history(parsed: Weights, trial_or_stage: str, store: Store) -> Weights:
    if not trial_or_stage.isalnum():
        return parsed
    result = store.result(trial_or_stage)
    stage = result.stages[-1] if result else trial_or_stage
    if not (record := store.stage(stage)):
        return parsed
    record.classes = record.classes or (result.classes if result else [])
    return replace(parsed, stage=stage, history=store.history(record))


def _exported_trial(file: Path) -> str:
    """The trial that an export is of, if the file is in one."""
    if file.name == "model.safetensors":
        with suppress(OSError, ValueError, KeyError, TypeError):
            return str(json.loads(file.with_name("model.json").read_bytes())["trial"])
    return ""


@lru_cache(maxsize=4)
def _stage_holding(checksum: str, size: int, store: Store) -> str:
    """The stage that a file is a copy of."""
    files = (file for file in store.files.list("stages") if file.size == size)
    for stage in (file.name.partition(".")[0] for file in files):
        if (record := store.stage(stage)) and record.checksum == checksum:
            return stage
    return ""
