"""A trial's whole configuration, assembled from the sections that each part declares."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from raysweep.data.settings import DataSettings
from raysweep.errors import InputError, unknown
from raysweep.evaluation.ood import OodSettings
from raysweep.models import ModelSettings
from raysweep.settings import Count, Natural, Settings, Value, plain
from raysweep.tasks import TASKS, Task
from raysweep.tasks.erm import Erm
from raysweep.training.schedule import Schedule

Overrides = Mapping[str, object]


class RunSettings(Settings):
    seed: Natural = 0
    workers: Count = 1


class TrainSettings(Schedule):
    tasks: str = "none"
    objective: str = "erm"


@dataclass(frozen=True)
class Config:
    """Immutable: `config.set({"train.epochs": 10})` gives a changed copy."""

    run: RunSettings = field(default_factory=RunSettings)
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    ood: OodSettings = field(default_factory=OodSettings)
    # Holding the instances is what carries a user's own task class to Ray's workers.
    tasks: Mapping[str, Task] = field(default_factory=lambda: {"erm": Erm()})

    def set(self, overrides: Overrides) -> "Config":
        sections = (
            self._sections() | {name: kind() for name, kind in TASKS.items()} | dict(self.tasks)
        )
        keys = _flatten({name: section.values() for name, section in sections.items()})
        touched = set(self.tasks)
        for key, value in overrides.items():
            if key not in keys:
                raise unknown("setting", key, keys)
            name, dot, setting = key.rpartition(".")
            sections[name] = sections[name].changed({setting: value}, name + dot)
            touched.add(name)

        fixed = {name or "run": sections[name] for name in self._sections()}
        config = replace(self, **fixed)  # type: ignore[arg-type]
        touched.update(config._active_tasks())
        tasks = {name: task for name, task in sections.items() if isinstance(task, Task)}
        return replace(config, tasks={name: tasks[name] for name in tasks if name in touched})

    def effective(self) -> dict[str, Value]:
        """The settings that can change the result, by dotted key."""
        sections = self._sections() | {name: self.tasks[name] for name in self._active_tasks()}
        return _flatten({name: section.effective() for name, section in sections.items()})

    def train_tasks(self) -> tuple[Task, ...]:
        """The objective, then the tasks beside it."""
        return tuple(self.tasks[name] for name in self._active_tasks())

    def _active_tasks(self) -> list[str]:
        kinds = TASKS | {name: type(task) for name, task in self.tasks.items()}
        objectives = [name for name, kind in kinds.items() if issubclass(kind, Erm)]
        if self.train.objective not in objectives:
            raise unknown("train.objective", self.train.objective, objectives)
        pretext = [name for name in kinds if name not in objectives]
        return [self.train.objective, *_together("train.tasks", self.train.tasks, pretext)]

    def _sections(self) -> dict[str, Settings]:
        named = {name: value for name, value in vars(self).items() if isinstance(value, Settings)}
        return {"" if name == "run" else name: section for name, section in named.items()}


def _together(key: str, text: str, known: list[str]) -> list[str]:
    """The tasks in `a+b`, sorted so that the order written makes no other trial."""
    if text.lower() == "none":
        return []
    if "," in text:
        raise InputError(f"{key} joins tasks with +, as in lorot+gabor, not {plain(text)!r}.")
    names = {name.strip() for name in text.split("+")}
    if strangers := names.difference(known):
        raise unknown(f"task in {key},", strangers.pop(), known)
    return sorted(names)


def _flatten(sections: Mapping[str, Mapping[str, Value]]) -> dict[str, Value]:
    return {
        f"{name}.{key}" if name else key: value
        for name, values in sections.items()
        for key, value in values.items()
    }
