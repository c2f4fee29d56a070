"""A trial: a chain of stages, then an evaluation. Finished work is never done twice."""

import time
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import cached_property, partial

from raysweep.chain import plan_stages
from raysweep.config import Config
from raysweep.data.library import Library
from raysweep.data.splits import Splits
from raysweep.errors import InputError, MissingWeights
from raysweep.evaluation.inference import Inference
from raysweep.evaluation.metrics import reported_metrics, robust_accuracy
from raysweep.evaluation.probe import probe_logits, probe_scores
from raysweep.evaluation.scorer import Scorer
from raysweep.evaluation.scores import OodSettings
from raysweep.evaluation.scores.state import has_stored_state
from raysweep.hashing import digest
from raysweep.leaks import record_training
from raysweep.models import weights
from raysweep.provenance import code_version
from raysweep.store import Store
from raysweep.store.lock import training_lock
from raysweep.store.records import NO_HISTORY, StageRecord, Status, TrialRecord
from raysweep.training.checkpoint import Curves
from raysweep.training.hardware import without_tf32
from raysweep.training.loop import Progress, train
from raysweep.training.stage import Stage
from raysweep.training.validation import (
    after_epoch,
    own_metrics,
    validate,
    validate_classifier,
    validation_names,
)
from raysweep.world import World

# Raise it when evaluation computes something else. Stored stages are then only re-evaluated.
REVISION = 1

SECONDS_BETWEEN_LOOKS = 0.1  # at a stage that another process is training


@dataclass(frozen=True, eq=False)
class Trial:
    config: Config
    stages: tuple[Stage, ...]
    library: Library

    @classmethod
    def plan(cls, config: Config, library: Library, store: Store | None = None) -> "Trial":
        """Fetch and check the data, and refuse settings that cannot work with it."""
        if len(config.targets(library)) > 1:
            raise InputError("One trial holds out one domain. Choose it with --set data.target=…")
        return cls(config, plan_stages(config, library, store), library)

    @property
    def data(self) -> Splits:
        return self.stages[-1].data

    @cached_property
    def id(self) -> str:
        ood = self.config.ood
        scores: object = self.data.ood and (ood.reported(), ood.hashed())
        # With no OOD set at all, the score still decides what the exported model calls unknown.
        has_own_score = self.stages[-1].classifies and ood.score != OodSettings().score
        if has_own_score and not (self.data.ood or self.data.ood_val):
            scores = ood.chosen().hashed()
        return digest(
            REVISION,
            self.selection_id,
            self.data.fingerprints(),
            scores,
            self.config.eval.hashed(),
        )

    @property
    def selection_id(self) -> str:
        """Names all that a search sees of this trial, which test and OOD sets are no part of."""
        return digest(self.stages[-1].id, self._watched)

    def record(self, status: Status) -> TrialRecord:
        earlier = {"pretrain": self.stages[0].data.train.fingerprint} if self.stages[:-1] else {}
        return TrialRecord(
            id=self.id,
            status=status,
            config=self.config.effective(),
            stages=[stage.id for stage in self.stages],
            classes=list(self.data.classes),
            fingerprints=earlier | self.data.fingerprints(),
            notes=list(dict.fromkeys(note for stage in self.stages for note in stage.data.notes)),
            provenance=code_version(),
            has_own_backbone=self.config.model.is_users,
            places={
                "sweep_file": self.config.origin,
                "data_root": self.library.root.location,
                "folder": str(self.library.here),
            },
        )

    def earlier_curves(self, store: Store, number: int) -> Curves:
        """Those of the stages before stage `number`, end to end."""
        curves: Curves = {}
        for earlier in filter(None, (store.stage(stage.id) for stage in self.stages[:number])):
            for name, curve in earlier.curves.items():
                curves.setdefault(f"pretrain/{name}", []).extend(curve)
        return curves

    def next_stage(self, store: Store) -> int:
        """The first stage to train, or the last if only its evaluation remains."""
        last = len(self.stages) - 1
        trained = [n for n, stage in enumerate(self.stages) if store.has_weights(stage.id)]
        return min(last, max(trained, default=-1) + 1)

    def run_stage(self, number: int, store: Store, world: World) -> Generator[Progress, None, None]:
        """Train and publish one stage, unless it is stored. After the last, evaluate."""
        stage, inference, trained = self.stages[number], None, None
        with training_lock(store, stage.id) as try_to_lock:
            while not world.chief_says(world.is_chief and try_to_lock()):
                time.sleep(SECONDS_BETWEEN_LOOKS)
                yield Progress(0, stage.schedule.epochs)
            if not world.chief_says(store.has_weights(stage.id)):
                inference = stage.untrained(world)
                trained = yield from self._train(stage, inference, store)
                inference.bf16 = False  # as when it is restored or exported
        if stage is not self.stages[-1]:
            return
        if not (inference and trained):
            inference = stage.restore(_stored_weights(stage.id, store), world)
            trained = store.stage(stage.id)
            assert trained
        with without_tf32():
            record = self._evaluate(inference, trained, store)
        if world.is_chief:
            store.save_trial(record)

    def _train(
        self, stage: Stage, inference: Inference, store: Store
    ) -> Generator[Progress, None, StageRecord | None]:
        """Returns None if a machine that does not share our locks has published it meanwhile."""
        network, world, history = inference.network, inference.world, NO_HISTORY
        if isinstance(start := stage.start, Stage):
            content, parent = _stored_weights(start.id, store), store.stage(start.id)
            assert parent
            start = replace(weights.parse(start.id, content), history=store.history(parent))
        if start:
            network.backbone.load_state_dict(start.fit_to(network.backbone))
            history = start.history
        curves, epoch, seconds = yield from train(
            stage,
            inference,
            partial(after_epoch, stage, inference, self.config.ood),
            store,
            self._watched,
        )
        hardware = {
            "device": world.hardware,
            "hosts": ",".join(world.hosts()),
            "precision": "bf16" if inference.bf16 else "fp32",
        }
        trained = StageRecord(
            curves=curves,
            epoch=epoch,
            trained_on=[*(name for name, _ in history.images), stage.data.train.fingerprint],
            classes=sorted({*history.classes, *stage.data.classes}),
            watched=self._watched,
            seconds=seconds,
            provenance=code_version() | hardware,
        )
        if world.chief_says(store.has_weights(stage.id)):
            return None
        if world.is_chief:
            record_training(stage.data, history, store)
            store.save_stage(stage.id, trained, stage.dump(network))
        return trained

    def _evaluate(self, inference: Inference, trained: StageRecord, store: Store) -> TrialRecord:
        record, stage, ood = self.record("finished"), self.stages[-1], self.config.ood
        record.seconds, record.provenance = trained.seconds, trained.provenance
        record.checksum = trained.checksum
        record.curves = self.earlier_curves(store, len(self.stages) - 1) | trained.curves
        for earlier in filter(None, (store.stage(s.id) for s in self.stages[:-1])):
            record.metrics |= _pretext_figures(earlier.curves)
            record.pretraining_seconds += earlier.seconds
        if trained.watched != self._watched:
            record.curves.pop("val/auroc", None)

        if stage.is_pretraining:
            record.metrics |= _pretext_figures(trained.curves)
            record.metrics |= {name: trained.curves[name][-1] for name in validation_names(stage)}
            return record
        if stage.classifies:
            self._evaluate_classifier(record, inference, store)
        else:
            record.metrics |= validate(stage, inference, ood)
            if self.data.test:
                record.metrics |= own_metrics(stage, inference, self.data.test, "test")
        for name in (name for name in trained.curves if name.startswith("oracle/")):
            # The kept epoch has just been scored again in float32, which may be a shade higher.
            kept = name.replace("oracle/", "test/" if name.count("/") == 1 else "domain/", 1)
            record.metrics[name] = max(*trained.curves[name], record.metrics[kept])
        if stage.schedule.keep == "best":
            record.metrics["train/epoch"] = trained.epoch
        return record

    def _evaluate_classifier(self, record: TrialRecord, inference: Inference, store: Store) -> None:
        """One scorer serves validation, the test and the export."""
        data = self.data
        scorer = Scorer.fit(inference, data.train, self.config.ood, every_score=bool(data.ood))
        validated, record.threshold = validate_classifier(self.stages[-1], inference, scorer)
        record.metrics |= validated | reported_metrics(inference, data, scorer)
        if data.test:
            radius = self.config.eval.attack_radius
            for attack in self.config.eval.attacks:
                record.metrics[f"test/{attack}"] = robust_accuracy(
                    inference, data.test, attack, radius
                )
        if inference.world.is_chief:
            self._prepare_export(record, scorer, store)

    def _prepare_export(self, record: TrialRecord, scorer: Scorer, store: Store) -> None:
        """Keep what an export would otherwise need the data for."""
        record.bits = self.data.bits
        record.domains = list(self.data.train.domain_names)
        record.probe_logits = probe_logits(scorer.network, self.data.size)
        record.probe_scores = probe_scores(scorer, self.data.size)
        if has_stored_state(self.config.ood.score):
            store.save_detector(record, weights.serialise(dict(scorer.state)))

    @property
    def _watched(self) -> str:
        sets = sorted(images.fingerprint for images in self.data.ood_val.values())
        return digest(sets, sets and self.config.ood.chosen().hashed())


def _stored_weights(stage_id: str, store: Store) -> bytes:
    """Damaged ones are deleted, so that the next try trains them again."""
    try:
        return store.weights(stage_id)
    except MissingWeights:
        store.delete_weights([stage_id])
        raise


def _pretext_figures(curves: Curves) -> dict[str, float]:
    """Each task's last figures: from validation if it has any, or else from training."""
    return {
        "pretrain/" + name.removeprefix(part): curve[-1]
        for part in ("train/", "val/")
        for name, curve in curves.items()
        if name.startswith(part) and name.count("/") == 2
    }
