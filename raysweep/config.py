"""A trial's whole configuration, assembled from the sections that each part declares."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from raysweep.data.library import Library
from raysweep.data.settings import DataSettings
from raysweep.errors import InputError, unknown
from raysweep.evaluation.attacks import EvalSettings
from raysweep.evaluation.scores import OodSettings
from raysweep.models import ModelSettings
from raysweep.objectives import Objective
from raysweep.objectives.erm import Erm
from raysweep.settings import Count, Natural, Settings, Value
from raysweep.tasks import LOSS_TERMS, LossTerm, Task
from raysweep.training.schedule import SAME, PretrainSettings, TrainSettings

Overrides = Mapping[str, object]


class RunSettings(Settings):
    seed: Natural = 0
    workers: Count = 1


@dataclass(frozen=True)
class Config:
    """Immutable: `config.set({"train.epochs": 10})` gives a changed copy."""

    run: RunSettings = field(default_factory=RunSettings)
    data: DataSettings = field(default_factory=DataSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    pretrain: PretrainSettings = field(default_factory=PretrainSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    ood: OodSettings = field(default_factory=OodSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    # Tasks and objectives. Holding the instances carries a user's own class to Ray's workers.
    tasks: Mapping[str, LossTerm] = field(default_factory=lambda: {"erm": Erm()})
    recipe: str = ""  # whose published figures go beside the results
    origin: str = ""  # the sweep file, which a stored trial needs if that defines its code

    def set(self, overrides: Overrides) -> "Config":
        tasks = {name: kind() for name, kind in LOSS_TERMS.items()} | dict(self.tasks)
        sections: dict[str, Any] = self._sections() | tasks
        touched = set(self.tasks)
        for key, value in overrides.items():
            name, dot, setting = key.rpartition(".")
            if name not in sections or not hasattr(sections[name], setting):
                raise unknown(
                    "setting", key, _flatten({n: s.values() for n, s in sections.items()})
                )
            sections[name] = sections[name].changed({setting: value}, name + dot)
            touched.add(name)

        own = {name or "run": sections[name] for name in self._sections()}
        config = replace(self, **own, tasks={name: sections[name] for name in tasks})
        touched.update(task.name for task in config._active_tasks())
        return replace(config, tasks={name: sections[name] for name in tasks if name in touched})

    def effective(self) -> dict[str, Value]:
        """The settings that can change the result, by dotted key."""
        sections = self._sections() | {task.name: task for task in self._active_tasks()}
        values = {name: section.effective() for name, section in sections.items()}
        if not self.train_tasks():
            if self.pretrain.source != SAME:
                values["data"] = {
                    key: values["data"][key] for key in ("size", "limit", "skip_unreadable")
                }
            values["train"] = {key: values["train"][key] for key in ("objective", "precision")}
            del values["ood"], values["eval"]
        return _flatten(values)

    @property
    def source(self) -> str:
        """The data of the last stage."""
        return self.data.source if self.train_tasks() else self.pretrain.source

    def targets(self, library: Library) -> list[str]:
        """The domains to hold out in turn."""
        return library.targets(self.data) if self.train_tasks() else []

    def pretrain_tasks(self) -> list[tuple[Task, ...]]:
        """The tasks of each pretraining stage."""
        if self.pretrain.tasks.lower() == "none":
            return []
        return [self._together("pretrain.tasks", text) for text in self.pretrain.tasks.split(",")]

    def train_tasks(self) -> tuple[LossTerm, ...]:
        """The objective, then the tasks beside it. Empty if the trial only pretrains."""
        objectives = [name for name, task in self.tasks.items() if isinstance(task, Objective)]
        if self.train.objective not in (*objectives, "none"):
            raise unknown("train.objective", self.train.objective, [*objectives, "none"])
        if "," in (text := self.train.tasks):
            raise InputError(f"train.tasks joins tasks with +, as in lorot+gabor, not {text!r}.")
        beside = () if text.lower() == "none" else self._together("train.tasks", text)
        for task in beside:
            if not task.beside_classifier:
                raise InputError(f"{task.name} only pretrains. Put it in pretrain.tasks.")
        return () if self.train.objective == "none" else (self.tasks[self.train.objective], *beside)

    def _together(self, key: str, text: str) -> tuple[Task, ...]:
        """The tasks in `a+b`, sorted so that the order written makes no other trial."""
        known = {name: task for name, task in self.tasks.items() if isinstance(task, Task)}
        names = {name.strip() for name in text.split("+")}
        if strangers := names.difference(known):
            raise unknown(f"task in {key},", strangers.pop(), known)
        tasks = (known[name] for name in names)
        return tuple(sorted(tasks, key=lambda task: (not task.is_main, task.name)))

    def _active_tasks(self) -> list[LossTerm]:
        return [task for tasks in (*self.pretrain_tasks(), self.train_tasks()) for task in tasks]

    def _sections(self) -> dict[str, Settings]:
        named = {name: value for name, value in vars(self).items() if isinstance(value, Settings)}
        return {"" if name == "run" else name: section for name, section in named.items()}


def _flatten(sections: Mapping[str, Mapping[str, Value]]) -> dict[str, Value]:
    return {
        f"{name}.{key}" if name else key: value
        for name, values in sections.items()
        for key, value in values.items()
    }
