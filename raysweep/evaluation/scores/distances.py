"""The scores that compare an image's features with the training images'."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raysweep.evaluation.scores.base import OodScore

NEIGHBOURS = 50


class Mahalanobis(OodScore):
    """Minus the squared distance to the nearest class mean, under one shared covariance."""

    name = "mahalanobis"

    def fit(self, features: Tensor, labels: Tensor, head: nn.Module) -> None:
        features = features.double()
        present, members = labels.unique(return_inverse=True)
        sums = features.new_zeros(len(present), features.shape[1]).index_add_(0, members, features)
        means = sums / members.bincount()[:, None]
        centred = features - means[members]
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(features))
        # A floor, since dead units and small sets leave directions with no variance.
        self.whitening = axes / (variances + 1e-6 * variances.mean() + 1e-30).abs().sqrt()
        self.means = means @ self.whitening

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        return -_squared_distances(features.double() @ self.whitening, self.means).amin(dim=1)


class Knn(OodScore):
    """Minus the squared distance to the k-th nearest training image, between unit vectors."""

    name = "knn"
    options = ("neighbours",)

    def __init__(self, neighbours: int = NEIGHBOURS) -> None:
        self.neighbours = neighbours

    def fit(self, features: Tensor, labels: Tensor, head: nn.Module) -> None:
        self.bank = F.normalize(features)

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        features, k = F.normalize(features), min(self.neighbours, len(self.bank))
        if torch.compiler.is_exporting():  # an ONNX file cannot call faiss
            return (-_squared_distances(features, self.bank)).topk(k).values[:, -1]
        distances, _ = self._index.search(features.cpu().numpy(), k)
        return -torch.from_numpy(distances[:, -1]).to(features.device)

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
