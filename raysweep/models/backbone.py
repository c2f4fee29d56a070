"""What every backbone offers to the tasks."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Statistics = tuple[Sequence[float], Sequence[float]]

UNNORMALISED = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
CIFAR = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """Images in [0, 1], [B, 3, H, W], to feature maps [B, C, h, w].

    Normalisation is the first layer, so weights always meet the input that they were trained on.
    """

    # The width of the two hidden layers that pretext heads get on this backbone, if any.
    head_width = 0
    # Known after the first pass. Other networks' vectors are given as 1×1 maps.
    is_convolutional = True

    mean: Tensor
    std: Tensor
    sobel: Tensor | None

    def __init__(self, layers: nn.Module, statistics: Statistics = UNNORMALISED) -> None:
        super().__init__()
        self.layers = layers
        for name, values in zip(("mean", "std"), statistics, strict=True):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        self.register_buffer("sobel", None)

    def see_edges(self, channels: int = 3) -> None:
        """Replace colour by the grey image's two Sobel gradients, padded to `channels`."""
        horizontal = torch.tensor([[1.0, 0, -1], [2, 0, -2], [1, 0, -1]])
        self.sobel = torch.stack([horizontal, horizontal.T, 0 * horizontal])[:channels, None]

    def forward(self, images: Tensor) -> Tensor:
        features = self.features(self.prepare(images))
        self.is_convolutional = features.ndim == 4
        return features if self.is_convolutional else features[:, :, None, None]

    def levels(self, images: Tensor) -> list[Tensor]:
        """The last four resolutions' maps: each as the convolution that leaves it receives it."""
        by_side: dict[int, Tensor] = {}

        def note(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            by_side[inputs[0].shape[-1]] = inputs[0]

        convolutions = (module for module in self.modules() if isinstance(module, nn.Conv2d))
        with ExitStack() as hooks:
            for convolution in convolutions:
                hooks.enter_context(convolution.register_forward_pre_hook(note, prepend=True))
            last = self(images)
        return [*(maps for side, maps in by_side.items() if side > last.shape[-1]), last][-4:]

    def features(self, inputs: Tensor) -> Tensor:
        """Maps [B, C, h, w] or, from a network that has none, vectors [B, D]."""
        output = self.layers(inputs)
        return next(iter(output.values())) if isinstance(output, dict) else output

    def prepare(self, images: Tensor) -> Tensor:
        images = (images - self.mean) / self.std
        if self.sobel is None:
            return images
        # Differences of neighbouring pixels would lose most of their digits in bf16.
        with full_precision(images):
            edges = F.conv2d(images.mean(dim=1, keepdim=True), self.sobel, padding=1)
        return edges.contiguous(memory_format=torch.channels_last)

    def embed(self, maps: Tensor) -> Tensor:
        """The vectors [B, D] that a classifier sees."""
        return global_average(maps)


class FlatBackbone(Backbone):
    """Its classifier sees the whole final map, not the average."""

    def embed(self, maps: Tensor) -> Tensor:
        return maps.flatten(1)


def full_precision(tensor: Tensor) -> AbstractContextManager[object]:
    """Turns bf16 off for a while on `tensor`'s device."""
    device = tensor.device.type
    return (
        torch.autocast(device, enabled=False)
        if torch.is_autocast_enabled(device)
        else nullcontext()
    )


def global_average(maps: Tensor) -> Tensor:
    # Not `mean`: its gradient is not channels-last, which slows every layer's backward pass.
    return F.avg_pool2d(maps, maps.shape[2:]).flatten(1)
