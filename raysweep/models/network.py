"""A backbone with its tasks' heads."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from raysweep.hashing import derive_seed
from raysweep.models.backbone import Backbone, full_precision

CLASSIFIER = "classifier"


class Network(nn.Module):
    def __init__(self, backbone: Backbone, heads: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.backbone = backbone
        self.heads = nn.ModuleDict(heads)

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(images)[1]

    def classify(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Vectors and class logits, in float32, since bf16 logits would tie OOD scores."""
        maps = self.backbone(images)
        with full_precision(images):
            vectors = self.backbone.embed(maps.float())
            return vectors, self.heads[CLASSIFIER](vectors)


@contextmanager
def seeded(*names: object) -> Iterator[None]:
    """Random numbers on the CPU follow from `names` for a while, as for a part's first weights."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(*names))
        yield
