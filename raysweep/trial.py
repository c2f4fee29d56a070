"""A trial: a chain of stages, then an evaluation. Finished work is never done twice."""

import time
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property, partial

import safetensors.torch

from raysweep.config import Config
from raysweep.data.library import Library
from raysweep.data.splits import Splits
from raysweep.errors import InputError
from raysweep.evaluation.inference import Inference
from raysweep.evaluation.metrics import reported_metrics, validation_metrics
from raysweep.hashing import digest
from raysweep.provenance import code_version
from raysweep.store import Store
from raysweep.store.records import StageRecord, Status, TrialRecord
from raysweep.training.hardware import uses_bf16
from raysweep.training.loop import Progress, train
from raysweep.training.schedule import Schedule
from raysweep.training.stage import Stage
from raysweep.world import World

# Raise it when evaluation computes something else. Stored stages are then only re-evaluated.
REVISION = 1


@dataclass(frozen=True, eq=False)
class Trial:
    config: Config
    stages: tuple[Stage, ...]

    @classmethod
    def plan(cls, config: Config, library: Library) -> "Trial":
        """Fetch and check the data, and refuse settings that cannot work with it."""
        config.model.check()
        if len(config.data.target) > 1:
            raise InputError("One trial holds out one domain. Choose it with --set data.target=…")
        schedule = Schedule().changed(
            {key: getattr(config.train, key) for key in Schedule().values()}
        )
        stage = Stage(
            model=config.model,
            tasks=config.train_tasks(),
            schedule=schedule,
            data=library.splits(config.data),
            seed=config.run.seed,
            workers=config.run.workers,
        )
        stage.check()
        return cls(config, (stage,))

    @property
    def data(self) -> Splits:
        return self.stages[-1].data

    @cached_property
    def id(self) -> str:
        score = self.config.ood.score if self.data.ood or self.data.ood_val else None
        return digest(REVISION, self.stages[-1].id, self.data.fingerprints(), score)

    def validation_metric_names(self) -> list[str]:
        available = {"val/accuracy": self.data.val, "val/auroc": self.data.ood_val}
        return [name for name, images in available.items() if images]

    def record(self, status: Status) -> TrialRecord:
        return TrialRecord(
            id=self.id,
            status=status,
            config=self.config.effective(),
            stages=[stage.id for stage in self.stages],
            classes=list(self.data.classes),
            fingerprints=self.data.fingerprints(),
            notes=list(self.data.notes),
            provenance=code_version(),
        )

    def next_stage(self, store: Store) -> int:
        """The first stage to train, or the last if only its evaluation remains."""
        last = len(self.stages) - 1
        trained = [n for n, stage in enumerate(self.stages) if store.stage(stage.id)]
        return min(last, max(trained, default=-1) + 1)

    def run_stage(self, number: int, store: Store, world: World) -> Generator[Progress, None, None]:
        """Train and publish one stage, unless it is stored. After the last, evaluate."""
        stage = self.stages[number]
        network = stage.build_network(world.device)
        bf16 = uses_bf16(stage.schedule.precision, world.device)
        inference = Inference(network, stage.data.size, world, bf16)
        validate = partial(validation_metrics, inference, stage.data, self.config.ood.score)

        if trained := store.stage(stage.id):
            network.load_state_dict(safetensors.torch.load(store.weights(stage.id)))
        else:
            started = time.monotonic()
            curves = yield from train(stage, inference, validate)
            hardware = {"device": world.hardware, "precision": "bf16" if bf16 else "fp32"}
            trained = StageRecord(
                curves=curves,
                watched=self._watched,
                seconds=time.monotonic() - started,
                provenance=code_version() | hardware,
            )
            if world.is_chief:
                weights = {name: t.contiguous() for name, t in network.state_dict().items()}
                store.save_stage(stage.id, trained, safetensors.torch.save(weights))

        if stage is self.stages[-1]:
            record = self.record("finished")
            record.metrics = validate() | reported_metrics(
                inference, self.data, self.config.ood.score
            )
            record.curves, record.seconds = dict(trained.curves), trained.seconds
            record.provenance = trained.provenance
            if trained.watched != self._watched:
                record.curves.pop("val/auroc", None)
            if world.is_chief:
                store.save_trial(record)

    @property
    def _watched(self) -> str:
        sets = sorted(images.fingerprint for images in self.data.ood_val.values())
        return digest(sets, self.config.ood.score)
