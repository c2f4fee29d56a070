"""DeepCluster: Caron et al. (2018), Deep Clustering for Unsupervised Learning of Visual Features.

Before each epoch the training images are clustered by their features, and the epoch then learns
the cluster numbers. Unlike in the paper, PCA is fitted to a sample once there are many images,
so that their full features never have to be held at once.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raysweep.data.draws import Draws
from raysweep.data.splits import ImageSet
from raysweep.errors import Diverged, InputError
from raysweep.models.backbone import Backbone
from raysweep.settings import Count, Positive
from raysweep.tasks.base import (
    Batch,
    Encoder,
    Epoch,
    EpochPlan,
    Features,
    Site,
    Task,
    classification,
)
from raysweep.tasks.heads import WEIGHT_STD, PretextHead

IMAGES_PER_CLUSTER = 128  # as on ImageNet
LARGEST_PCA_SAMPLE = 32_768


class DeepCluster(Task):
    name = "deepcluster"
    beside_classifier = False
    prefers_edges = True
    saves_head = False
    validated = ()

    clusters: Count | None = None
    dimensions: Count = 256
    lr: Positive | None = None

    def count(self, images: int) -> int:
        return self.clusters or max(2, round(images / IMAGES_PER_CLUSTER))

    def check(self, site: Site) -> None:
        if not 2 <= (count := self.count(len(site.train))) <= len(site.train):
            raise InputError(
                f"deepcluster cannot make {count} clusters of {len(site.train)} images. "
                "It needs at least two clusters, and an image for each."
            )

    def head(self, site: Site) -> nn.Module:
        head = PretextHead(site, self.count(len(site.train)))
        head.register_buffer("assignments", torch.zeros(len(site.train), dtype=torch.long))
        return head

    def view(self, batch: Batch, draws: Draws) -> tuple[Tensor, Tensor]:
        return batch.images, batch.positions

    def loss(self, head: Any, features: Features, targets: Tensor) -> dict[str, Tensor]:
        return classification(head(features.vectors), head.assignments[targets])

    def illustrate(self, batch: Batch, draws: Draws) -> dict[str, Tensor]:
        (stage := Backbone(nn.Identity())).see_edges()
        return {"deepcluster": 0.5 + stage(batch.images) / 2}

    def chance_loss(self, site: Site) -> float:
        return math.log(self.count(len(site.train)))

    def pretraining(self, chosen: dict[str, Any]) -> dict[str, Any]:
        usual = {"epochs": 200, "batch_size": 256, "lr": 0.05, "weight_decay": 1e-5}
        return usual | chosen | ({"lr": self.lr} if self.lr else {})

    def parameter_groups(self, head: Any) -> list[dict[str, Any]]:
        # Momentum would carry the last epoch's clusters into the new output layer.
        output = {"params": list(head.output.parameters()), "momentum": 0}
        return [{"params": list(head.hidden.parameters())}, output]

    def plan_epoch(self, head: Any, epoch: Epoch) -> EpochPlan:
        from sklearn.metrics import normalized_mutual_info_score

        _, train, encoder, rng = epoch
        points = self._reduced_features(head, train, encoder)
        previous, seed = head.assignments.cpu().numpy().copy(), int(rng.integers(2**31))
        if encoder.world.is_chief:
            on_gpu = encoder.world.device.type == "cuda"
            head.assignments.copy_(k_means(points, self.count(len(train)), seed, on_gpu))
        assignments = encoder.world.from_chief(head.assignments).cpu().numpy()

        with torch.no_grad():  # in place, so that a CUDA graph stays valid
            fresh = rng.standard_normal(head.output.weight.shape, np.float32)
            head.output.weight.copy_(WEIGHT_STD * torch.from_numpy(fresh))
            head.output.bias.zero_()
        figures = {
            "nmi": float(normalized_mutual_info_score(previous, assignments)),
            "clusters": len(np.unique(assignments)),
            "dimensions": points.shape[1],
        }
        return EpochPlan(sample_uniformly(assignments, rng), figures)

    def _reduced_features(self, head: Any, train: ImageSet, encoder: Encoder) -> Tensor:
        def features(batch: Batch) -> Tensor:
            return head.hidden(encoder.vectors(batch)).float()

        every = math.ceil(len(train) / LARGEST_PCA_SAMPLE)
        sample = encoder.world.join(list(encoder.each(train, features, every)))
        whiten = Whitening(sample, self.dimensions)
        if every == 1:
            return whiten(sample).cpu()
        return encoder.world.join([whiten(part).cpu() for part in encoder.each(train, features)])


class Whitening:
    """PCA with unit variances, to at most `dimensions` and the sample's rank, then unit length."""

    def __init__(self, sample: Tensor, dimensions: int) -> None:
        self._check(sample)
        self.mean = sample.mean(dim=0)
        centred = sample - self.mean
        centred /= centred.abs().max().clamp_min(1e-30)  # the squares below must not overflow
        few = len(sample) < sample.shape[1]  # then the Gram matrix is the smaller one
        variances, axes = torch.linalg.eigh(centred @ centred.T if few else centred.T @ centred)
        kept = max(1, min(dimensions, int((variances > 1e-6 * variances[-1]).sum())))
        scales, axes = (variances[-kept:] + 1e-12).rsqrt(), axes[:, -kept:]
        self.matrix = (centred.T @ axes * scales if few else axes) * scales

    def __call__(self, features: Tensor) -> Tensor:
        self._check(features)
        return nn.functional.normalize((features - self.mean) @ self.matrix)

    @staticmethod
    def _check(features: Tensor) -> None:
        if not features.isfinite().all():
            raise Diverged("DeepCluster's features are not finite")


def k_means(points: Tensor, count: int, seed: int, on_gpu: bool) -> Tensor:
    """Each point's cluster after 20 iterations on all of them. faiss refills empty clusters."""
    import faiss

    faiss.omp_set_num_threads(torch.get_num_threads())
    clustering = faiss.Kmeans(
        points.shape[1],
        count,
        niter=20,
        seed=seed,
        min_points_per_centroid=1,
        max_points_per_centroid=2**31 // count - 1,
        gpu=min(int(on_gpu), faiss.get_num_gpus()),
    )
    clustering.train(points.numpy())
    return torch.from_numpy(clustering.assign(points.numpy())[1])


def sample_uniformly(assignments: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many positions as there are images, with every occupied cluster equally often."""
    _, sizes = np.unique(assignments, return_counts=True)
    clusters = np.split(np.argsort(assignments, kind="stable"), np.cumsum(sizes)[:-1])
    each = len(assignments) // len(clusters) + 1
    drawn = [rng.choice(members, each, replace=len(members) <= each) for members in clusters]
    return rng.permutation(np.concatenate(drawn))[: len(assignments)]
