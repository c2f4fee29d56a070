"""The interface of an OOD score."""

from typing import ClassVar

from torch import Tensor, nn

from raysweep.errors import InputError
from raysweep.extensions import check_methods, check_name, default_instance
from raysweep.models.network import Network

SCORES: dict[str, type["OodScore"]] = {}


class OodScore:
    """A number for each image that is higher the more the image is like the training data.

    A subclass needs only a `name` and `score`. The tensors and numbers that `fit` sets as
    attributes are stored with the trial and exported with the model, and so is its `head`.
    """

    name: ClassVar[str]
    # The `ood.*` settings that its constructor takes.
    options: ClassVar[tuple[str, ...]] = ()
    # The task whose head `score_images` reads, if any.
    needs_task: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if issubclass(cls, nn.Module):
            raise InputError(f"{cls.__name__} cannot be an nn.Module. Keep tensors as attributes.")
        if "name" in vars(cls):
            check_name(cls, cls.name, SCORES, reserved=["none"])
            required = ["score"] if cls.score_images is OodScore.score_images else []
            check_methods(default_instance(cls), OodScore, required)
            SCORES[cls.name] = cls

    @classmethod
    def needs_fit(cls) -> bool:
        return cls.fit is not OodScore.fit

    def fit(self, features: Tensor, labels: Tensor, head: nn.Module) -> None:
        """Learn from the training images' features [N, D], their classes [N] and the classifier.

        All three are copies, which it may keep or change.
        """

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        """The scores [B], from float32 features [B, D] and float64 logits [B, C]."""
        raise NotImplementedError

    def score_images(
        self, network: Network, images: Tensor, features: Tensor, logits: Tensor
    ) -> Tensor:
        """In place of `score`, for a score that makes forward passes of its own."""
        return self.score(features, logits)
