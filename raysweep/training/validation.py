"""What is measured after each epoch."""

import torch
from torch import Tensor

from raysweep.data.draws import Draws, Shard
from raysweep.data.splits import ImageSet
from raysweep.evaluation.inference import Inference
from raysweep.evaluation.metrics import oracle_metrics, robust_accuracy, validation_metrics
from raysweep.evaluation.scorer import Scorer
from raysweep.evaluation.scores import OodSettings
from raysweep.hashing import derive_seed
from raysweep.tasks.base import Batch
from raysweep.training.losses import Losses
from raysweep.training.stage import Stage
from raysweep.world import World


def validate(stage: Stage, inference: Inference, ood: OodSettings) -> dict[str, float]:
    """All that search may see."""
    if not (val := stage.data.val):
        return {}
    if stage.is_pretraining:
        return _pretext_validation(stage, inference)
    if not stage.classifies:
        return own_metrics(stage, inference, val, "val")
    # Without an OOD set the score plays no part, so the default stands in: it needs no fitting.
    scorer = Scorer.fit(inference, stage.data.train, ood if stage.data.ood_val else OodSettings())
    metrics, _ = validate_classifier(stage, inference, scorer)
    return metrics


def validate_classifier(
    stage: Stage, inference: Inference, scorer: Scorer
) -> tuple[dict[str, float], float | None]:
    """Its metrics and its OOD threshold."""
    metrics, threshold = validation_metrics(inference, stage.data, scorer)
    if stage.data.val and stage.schedule.attack_steps:
        radius = stage.schedule.attack_radius
        metrics["val/pgd20"] = robust_accuracy(inference, stage.data.val, "pgd20", radius)
    return metrics, threshold


def after_epoch(stage: Stage, inference: Inference, ood: OodSettings) -> dict[str, float]:
    oracle = oracle_metrics(inference, stage.data) if stage.schedule.oracle else {}
    return validate(stage, inference, ood) | oracle


def own_metrics(
    stage: Stage, inference: Inference, images: ImageSet, part: str
) -> dict[str, float]:
    """Those of an objective that does not classify."""
    objective = stage.objective
    assert objective
    figures = objective.evaluate(inference.network.heads[objective.head_name], images, inference)
    return {f"{part}/{name}": value for name, value in figures.items()}


def validation_names(stage: Stage) -> list[str]:
    """The metrics that a sweep could select on."""
    if not stage.objective:
        names = [
            f"{task.name}/{figure}" for task in stage.pretext_tasks for figure in task.validated
        ]
        names = ["loss", *names] if names else []
    elif stage.classifies:
        extras = {
            "auroc": stage.data.ood_val,
            "top5": len(stage.data.classes) > 5,
            "pgd20": stage.schedule.attack_steps,
        }
        names = ["accuracy", "balanced_accuracy", *(name for name, has in extras.items() if has)]
    else:
        names = list(stage.objective.metric_names)
    return [f"val/{name}" for name in names] if stage.data.val else []


def _pretext_validation(stage: Stage, inference: Inference) -> dict[str, float]:
    """The tasks' figures on the validation images, with the same draws each time."""
    if not (stage.data.val and (names := validation_names(stage))):
        return {}
    tasks = [task for task in stage.pretext_tasks if task.validated]
    # Each worker's batches are whole here, so no loss may wait for the other workers.
    losses = Losses(stage, tasks, inference.network, World(inference.world.device))
    generator = torch.Generator(inference.world.device).manual_seed(derive_seed("validation"))

    def measure(batch: Batch) -> Tensor:
        count = len(batch.images)
        figures = losses(batch, {task.name: Draws(generator, Shard.whole(count)) for task in tasks})
        return torch.stack([figures[name.removeprefix("val/")].float() for name in names]).expand(
            count, -1
        )

    means = inference.gather(stage.data.val.pooled, measure).mean(dim=0)
    return dict(zip(names, means.tolist(), strict=True))
