"""What is measured after each epoch."""

import torch
from torch import Tensor

from raysweep.data.draws import Draws, Shard
from raysweep.evaluation.inference import Inference
from raysweep.evaluation.metrics import oracle_metrics, validation_metrics
from raysweep.evaluation.scores import OodSettings
from raysweep.hashing import derive_seed
from raysweep.tasks.base import Batch
from raysweep.training.losses import Losses
from raysweep.training.stage import Stage


def validate(stage: Stage, inference: Inference, ood: OodSettings) -> dict[str, float]:
    if stage.is_pretraining:
        return _pretext_validation(stage, inference)
    metrics = validation_metrics(inference, stage.data, ood)
    return metrics | (oracle_metrics(inference, stage.data) if stage.schedule.oracle else {})


def validation_names(stage: Stage) -> list[str]:
    """The metrics that a sweep could select on."""
    if not stage.data.val:
        return []
    if not stage.is_pretraining:
        return ["val/accuracy", "val/auroc"] if stage.data.ood_val else ["val/accuracy"]
    names = [f"val/{task.name}/{figure}" for task in stage.tasks for figure in task.validated]
    return ["val/loss", *names] if names else []


def _pretext_validation(stage: Stage, inference: Inference) -> dict[str, float]:
    """The tasks' figures on the validation images, with the same draws each time."""
    if not (stage.data.val and (names := validation_names(stage))):
        return {}
    tasks = [task for task in stage.tasks if task.validated]
    losses = Losses(stage, tasks, inference.network, inference.world)
    generator = torch.Generator(inference.world.device).manual_seed(derive_seed("validation"))

    def measure(batch: Batch) -> Tensor:
        count = len(batch.images)
        figures = losses(
            batch, {task.name: Draws(generator, Shard(0, count, count)) for task in tasks}
        )
        return torch.stack([figures[name.removeprefix("val/")].float() for name in names]).expand(
            count, -1
        )

    return dict(
        zip(names, inference.gather(stage.data.val, measure).mean(dim=0).tolist(), strict=True)
    )
