"""OOD scores. A higher score always means more like the training data."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysweep.data.splits import ImageSet
from raysweep.evaluation.inference import Inference
from raysweep.models.backbone import full_precision
from raysweep.models.network import Network
from raysweep.settings import Count, Settings
from raysweep.tasks.base import Batch
from raysweep.tasks.rotation import four_turns

LARGEST_REFERENCE = 50_000  # training images that feature scores compare with

FROM_LOGITS: dict[str, Callable[[Tensor], Tensor]] = {
    # KL(uniform ‖ softmax), the LoRot paper's score
    "kl": lambda logits: -math.log(logits.shape[1]) - logits.log_softmax(dim=1).mean(dim=1),
    "msp": lambda logits: logits.softmax(dim=1).amax(dim=1),
    "energy": lambda logits: logits.logsumexp(dim=1),
}
FROM_FEATURES = {"knn", "mahalanobis"}
Score = Literal["kl", "msp", "energy", "knn", "mahalanobis", "rotations"]


class OodSettings(Settings):
    score: Score = "kl"
    extra: tuple[Score, ...] = ()
    neighbours: Count = 50

    def idle(self) -> set[str]:
        return set() if "knn" in self.reported() else {"neighbours"}

    def reported(self) -> list[str]:
        """The chosen score, those that cost nothing more, and the extra ones."""
        return list(dict.fromkeys([self.score, *FROM_LOGITS, *sorted(self.extra)]))

    def chosen(self) -> "OodSettings":
        """Just what `val/auroc` depends on."""
        return self.changed({"extra": ()})


class Mahalanobis(nn.Module):
    """Minus the squared distance to the nearest class mean, under one shared covariance."""

    whitening: Tensor
    means: Tensor

    def __init__(self, whitening: Tensor, whitened_means: Tensor) -> None:
        super().__init__()
        self.register_buffer("whitening", whitening)
        self.register_buffer("means", whitened_means)

    @classmethod
    def fit(cls, vectors: Tensor, labels: Tensor) -> "Mahalanobis":
        vectors, (present, members) = vectors.double(), labels.unique(return_inverse=True)
        sums = vectors.new_zeros(len(present), vectors.shape[1]).index_add_(0, members, vectors)
        means = sums / members.bincount()[:, None]
        centred = vectors - means[members]
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(vectors))
        # A floor, since dead units and small sets leave directions with no variance.
        whitening = axes / (variances + 1e-6 * variances.mean() + 1e-30).abs().sqrt()
        return cls(whitening, means @ whitening)

    def forward(self, vectors: Tensor) -> Tensor:
        return -_squared_distances(vectors.double() @ self.whitening, self.means).amin(dim=1)


class Neighbours(nn.Module):
    """Minus the squared distance to the k-th nearest training image, between unit vectors."""

    bank: Tensor

    def __init__(self, unit_vectors: Tensor, k: int) -> None:
        super().__init__()
        self.register_buffer("bank", unit_vectors)
        self.k = min(k, len(unit_vectors))

    def forward(self, vectors: Tensor) -> Tensor:
        vectors = F.normalize(vectors)
        if torch.compiler.is_exporting():  # an ONNX file cannot call faiss
            return (-_squared_distances(vectors, self.bank)).topk(self.k).values[:, -1]
        distances, _ = self._index.search(vectors.cpu().numpy(), self.k)
        return -torch.from_numpy(distances[:, -1]).to(vectors.device)

    @cached_property
    def _index(self) -> Any:
        import faiss

        faiss.omp_set_num_threads(torch.get_num_threads())
        index = faiss.IndexFlatL2(self.bank.shape[1])
        index.add(self.bank.cpu().numpy())
        return index


def _squared_distances(points: Tensor, others: Tensor) -> Tensor:
    return (
        points.square().sum(dim=1, keepdim=True)
        - 2 * points @ others.T
        + others.square().sum(dim=1)
    )


class Scorer(nn.Module):
    """Images to class logits [B, C] and the named scores [B, S], from one forward pass."""

    def __init__(self, network: Network, names: list[str], detectors: dict[str, nn.Module]) -> None:
        super().__init__()
        self.network, self.names, self.detectors = network, names, nn.ModuleDict(detectors)

    @classmethod
    def fit(
        cls, inference: Inference, train: ImageSet, names: list[str], settings: OodSettings
    ) -> "Scorer":
        detectors: dict[str, nn.Module] = {}
        if FROM_FEATURES.intersection(names):
            every = math.ceil(len(train) / LARGEST_REFERENCE)
            vectors = inference.world.join(
                [v.float() for v in inference.each(train, inference.vectors, every)]
            )
            if "knn" in names:
                detectors["knn"] = Neighbours(F.normalize(vectors), settings.neighbours)
            if "mahalanobis" in names:
                labels = torch.tensor(train.labels[::every], device=vectors.device)
                detectors["mahalanobis"] = Mahalanobis.fit(vectors, labels)
        return cls(inference.network, names, detectors)

    @classmethod
    def restore(cls, network: Network, settings: OodSettings, state: dict[str, Tensor]) -> "Scorer":
        """For the chosen score, from the state of an earlier scorer's `detectors`."""
        detectors: dict[str, nn.Module] = {}
        if settings.score == "knn":
            detectors["knn"] = Neighbours(state["knn.bank"], settings.neighbours)
        if settings.score == "mahalanobis":
            whitening, means = state["mahalanobis.whitening"], state["mahalanobis.means"]
            detectors["mahalanobis"] = Mahalanobis(whitening, means)
        return cls(network, [settings.score], detectors)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        vectors, logits = self.network.classify(images)
        # In float32 the softmax of confident predictions rounds to 1, and they would all tie.
        scores = [self._score(name, images, vectors, logits.double()) for name in self.names]
        return logits, torch.stack(scores, dim=1)

    def _score(self, name: str, images: Tensor, vectors: Tensor, logits: Tensor) -> Tensor:
        if name in FROM_LOGITS:
            return FROM_LOGITS[name](logits)
        if name == "rotations":  # Hendrycks et al.'s: less, the worse it tells the four turns apart
            turned, turns = four_turns(images)
            guesses = self.network.heads["rotation"](self.network.classify(turned)[0]).double()
            losses = -guesses.log_softmax(dim=1).gather(1, turns[:, None])
            return FROM_LOGITS["kl"](logits) - losses.view(4, -1).mean(dim=0)
        with full_precision(images):
            return self.detectors[name](vectors).double()

    def over(self, inference: Inference, images: ImageSet) -> tuple[Tensor, Tensor]:
        def both(batch: Batch) -> Tensor:
            logits, scores = self(batch.images)
            return torch.cat([logits.double(), scores], dim=1)

        outputs = inference.gather(images, both)
        return outputs[:, : -len(self.names)], outputs[:, -len(self.names) :]
