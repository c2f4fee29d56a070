"""AlexNet with BatchNorm after every convolution, as in Albuquerque et al. (2020)."""

from collections.abc import Sequence

from torch import nn

from raysweep.models.backbone import IMAGENET, Backbone, FlatBackbone

# Kernel, stride, padding, and whether a max-pool follows.
CONVOLUTIONS = (
    (11, 4, 2, True),
    (5, 1, 2, True),
    (3, 1, 1, False),
    (3, 1, 1, False),
    (3, 1, 1, True),
)


class AlexNet(FlatBackbone):
    head_width = 4096

    def __init__(self, widths: Sequence[int]) -> None:
        layers: list[nn.Module] = []
        for n, (kernel, stride, padding, pooled) in enumerate(CONVOLUTIONS):
            convolution = nn.Conv2d(widths[n], widths[n + 1], kernel, stride, padding)
            nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
            nn.init.zeros_(convolution.get_parameter("bias"))
            layers += [convolution, nn.BatchNorm2d(widths[n + 1]), nn.ReLU(inplace=True)]
            if pooled:
                layers.append(nn.MaxPool2d(3, 2))
        super().__init__(nn.Sequential(*layers), IMAGENET)


def narrow() -> Backbone:
    """Gidaris et al.'s widths, on colour."""
    return AlexNet((3, 64, 192, 384, 256, 256))


def wide() -> Backbone:
    """DeepCluster's widths, on Sobel gradients."""
    backbone = AlexNet((2, 96, 256, 384, 384, 256))
    backbone.see_edges(channels=2)
    return backbone
