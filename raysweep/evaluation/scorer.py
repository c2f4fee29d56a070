"""A classifier with its fitted OOD scores."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from raysweep.data.splits import ImageSet
from raysweep.errors import InputError
from raysweep.evaluation.inference import Inference, finite
from raysweep.evaluation.scores import OodScore, OodSettings
from raysweep.evaluation.scores.state import fit_score, load_state
from raysweep.models.backbone import full_precision
from raysweep.models.network import CLASSIFIER, Network, seeded
from raysweep.tasks.base import Batch

LARGEST_REFERENCE = 50_000  # training images that scores are fitted on


class Scored(NamedTuple):
    """A whole set's outputs, on the CPU."""

    features: Tensor  # [N, D] if they were asked for, or else [N, 0]
    logits: Tensor
    scores: dict[str, Tensor]


class Scorer(nn.Module):
    """Images to features [B, D], class logits [B, C] and scores [B, S], in one forward pass."""

    def __init__(
        self, network: Network, scores: Sequence[OodScore], state: Mapping[str, Tensor]
    ) -> None:
        """The first score is the chosen one, and `state` is what `restore` needs for it."""
        super().__init__()
        self.network, self.scores, self.state = network, scores, state

    @classmethod
    def fit(
        cls, inference: Inference, train: ImageSet, ood: OodSettings, every_score: bool = False
    ) -> "Scorer":
        """With `ood.score` alone, or with every score that `ood` reports."""
        scores = [ood.build(name) for name in (ood.reported() if every_score else [ood.score])]
        states = {}
        if unfitted := [score for score in scores if score.needs_fit()]:
            every = math.ceil(len(train) / LARGEST_REFERENCE)
            parts = inference.each(train, inference.vectors, every)
            features = inference.world.join([part.float() for part in parts])
            labels = torch.tensor(train.labels[::every], device=features.device)
            head = inference.network.heads[CLASSIFIER]
            for score in unfitted:
                with seeded("score", score.name):  # every worker must fit the same
                    states[score.name] = fit_score(score, features, labels, head)
        return cls(inference.network, scores, states.get(ood.score, {}))

    @classmethod
    def restore(cls, network: Network, ood: OodSettings, state: Mapping[str, Tensor]) -> "Scorer":
        score = ood.build(ood.score)
        load_state(score, state, network.heads[CLASSIFIER])
        return cls(network, [score], state)

    def chosen(self) -> "Scorer":
        return Scorer(self.network, self.scores[:1], self.state)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features, logits = self.network.classify(images)
        columns = [apply_score(own, self.network, images, features, logits) for own in self.scores]
        return features, logits, torch.stack(columns, dim=1)

    def over(self, inference: Inference, images: ImageSet, with_features: bool = False) -> Scored:
        def outputs(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
            features, logits, scores = self(batch.images)
            kept = features.cpu() if with_features else torch.empty(len(features), 0)
            return kept, logits, scores

        batches = list(inference.each(images, outputs))
        features, logits, scores = (
            inference.world.join([batch[part] for batch in batches]).cpu() for part in range(3)
        )
        names = [score.name for score in self.scores]
        scored = Scored(features, finite(logits), dict(zip(names, scores.T, strict=True)))
        for name, values in scored.scores.items():
            if not values.isfinite().all():
                raise InputError(f"The score {name} gives values that are not finite.")
        return scored


def apply_score(
    score: OodScore, network: Network, images: Tensor, features: Tensor, logits: Tensor
) -> Tensor:
    with full_precision(images):
        # In float32 the softmax of confident predictions rounds to 1, and they would all tie.
        values = score.score_images(network, images, features.clone(), logits.double())
    if not isinstance(values, Tensor) or values.shape != logits.shape[:1]:
        given = list(values.shape) if isinstance(values, Tensor) else f"a {type(values).__name__}"
        raise InputError(
            f"`score` of {type(score).__name__} must return a tensor [B], with one number for "
            f"each image, not {given}."
        )
    return values.double()
