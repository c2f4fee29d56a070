"""The stages that a configuration asks for."""

from dataclasses import replace

import numpy as np

from raysweep.config import Config
from raysweep.data.library import Library
from raysweep.data.settings import DataSettings
from raysweep.data.splits import Splits
from raysweep.errors import InputError, unknown
from raysweep.models import weights
from raysweep.models.network import CLASSIFIER
from raysweep.models.weights import Weights
from raysweep.recipes import RECIPES
from raysweep.store import Store
from raysweep.training.schedule import SAME, Schedule
from raysweep.training.stage import Stage

# Public sets share the odd image by accident. More than this share of a test set is a leak.
TOLERATED_OVERLAP = 0.01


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

    stages: list[Stage] = []
    if config.pretrain.recipe:
        stages, pretraining = list(plan_stages(_earlier_recipe(config), library, store)), []
        start = stages[-1]
    for tasks in pretraining:
        labelled = any(task.needs_labels for task in tasks)
        own = config.pretrain
        start = Stage(
            model=model,
            tasks=tasks,
            schedule=own.schedule(tasks[0].pretraining(own.chosen()), config.train),
            data=library.pooled(_pretraining_data(config), labelled),
            seed=_pretraining_seed(config),
            workers=own.workers or config.run.workers,
            start=start,
        )
        stages.append(start)
    if data:
        data = _checked_as_unseen(data, _pretrained_on(stages, first, config, store), config)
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
    return tuple(stages)


def _data(config: Config, library: Library) -> Splits:
    objective, *beside = config.train_tasks()
    heads = [task.name for task in beside if getattr(task, "mode", "") != "da"]
    if "rotations" in config.ood.reported() and "rotation" not in heads:
        raise InputError("The rotations score needs a rotation head: add rotation to train.tasks.")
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


def _pretrained_on(
    stages: list[Stage], first: Weights | None, config: Config, store: Store | None
) -> dict[str, np.ndarray]:
    """The digests of the images that the backbone has met before, by the setting responsible."""
    seen = {}
    if stages and config.pretrain.source != SAME:
        sets = (
            images for stage in stages for images in (stage.data.train, stage.data.val) if images
        )
        seen[f"pretrain.source={config.pretrain.source}"] = np.concatenate(
            [own.digests for own in sets]
        )
    if first and first.stage and store and (record := store.stage(first.stage)):
        digests = b"".join(map(store.digests, record.trained_on))
        seen[f"model.weights={first.name}"] = np.frombuffer(digests, "<u8")
    return seen


def _checked_as_unseen(data: Splits, seen: dict[str, np.ndarray], config: Config) -> Splits:
    """Refuses test images that the backbone has met, and notes validation images."""
    is_domain = config.data.target and data.test and data.test.domain_names != ("",)
    tested = (
        f"the target domain {data.test.domain_names[0]}"
        if is_domain and data.test
        else "the test set"
    )
    for cause, digests in seen.items():
        for name, images in {tested: data.test, **data.ood, "validation": data.val}.items():
            shared = int(np.isin(images.digests, digests).sum()) if images else 0
            if not images or shared <= TOLERATED_OVERLAP * len(images):
                continue
            fact = f"{cause} has seen {shared} of the {len(images)} images of {name}"
            if images is not data.val:
                raise InputError(f"{fact}, which would then not be unseen. Pretrain on other data.")
            data = replace(data, notes=(*data.notes, f"{fact}, which flatters it"))
    return data


def _initial_weights(config: Config, library: Library, store: Store | None) -> Weights | None:
    if (name := config.model.weights) is None:
        return config.model.published_weights(config.data.size)
    if (file := library.path(name)).is_file():
        stage = file.stem if store and file.stem.isalnum() and store.stage(file.stem) else ""
        return replace(weights.parse(name, file.read_bytes()), stage=stage)
    if store and name.isalnum():
        stage = result.stages[-1] if (result := store.result(name)) else name
        if store.stage(stage):
            return replace(weights.parse(name, store.weights(stage)), stage=stage)
    raise InputError(
        f"model.weights={name} is neither a file nor the id of a stored trial or stage."
    )
