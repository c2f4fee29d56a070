"""Residual networks for 32-pixel images."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from raysweep.models.backbone import CIFAR, Backbone, FlatBackbone


def preact_resnet18() -> Backbone:
    """LoRot's OOD network: no input normalisation, and no BatchNorm or ReLU at the end."""
    blocks = _stages(PreActBlock, 64, widths=(64, 128, 256, 512), depth=2)
    return Backbone(nn.Sequential(*conv_bn_relu(3, 64), *blocks))


def resnet32() -> Backbone:
    """He et al.'s CIFAR network, with parameter-free shortcuts."""
    blocks = _stages(PaddedBlock, 16, widths=(16, 32, 64), depth=5)
    layers = nn.Sequential(*conv_bn_relu(3, 16), *blocks)
    return Backbone(_kaiming(layers, "fan_in"), CIFAR)


def wrn40_2() -> Backbone:
    """Zagoruyko and Komodakis's wide network, without dropout, on inputs in [-1, 1]."""
    blocks = _stages(PreActBlock, 16, widths=(32, 64, 128), depth=6)
    layers = nn.Sequential(_conv(3, 16), *blocks, nn.BatchNorm2d(128), nn.ReLU(inplace=True))
    return Backbone(_kaiming(layers, "fan_out"), ((0.5,) * 3, (0.5,) * 3))


def cifar_resnet50() -> Backbone:
    """torchvision's blocks, after a 3×3 stem with no pooling."""
    from torchvision.models import resnet50

    usual = resnet50()
    stem = _kaiming(nn.Sequential(*conv_bn_relu(3, 64)), "fan_out")
    return Backbone(
        nn.Sequential(*stem, usual.layer1, usual.layer2, usual.layer3, usual.layer4), CIFAR
    )


def tiny() -> Backbone:
    """Four convolutions, for demos and tests."""
    shapes = ((3, 16, 2), (16, 32, 2), (32, 64, 2), (64, 64, 1))
    layers = [layer for shape in shapes for layer in conv_bn_relu(*shape)]
    return FlatBackbone(nn.Sequential(*layers), CIFAR)


class PreActBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.residual = nn.Sequential(
            *conv_bn_relu(inputs, outputs, stride), _conv(outputs, outputs)
        )
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if reshapes else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activate(x)
        return self.residual(activated).add_(self.shortcut(activated) if self.shortcut else x)


class PaddedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *conv_bn_relu(inputs, outputs, stride), _conv(outputs, outputs), nn.BatchNorm2d(outputs)
        )
        self.stride, self.padding = stride, (outputs - inputs) // 2

    def forward(self, x: Tensor) -> Tensor:
        residual = self.residual(x)
        if self.padding:
            x = x[:, :, :: self.stride, :: self.stride]
            x = F.pad(x, (0, 0, 0, 0, self.padding, self.padding))
        return residual.add_(x).relu_()


def conv_bn_relu(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [_conv(inputs, outputs, stride), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def _kaiming(layers: nn.Sequential, mode: Literal["fan_in", "fan_out"]) -> nn.Sequential:
    for module in layers.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode=mode)
    return layers


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)


def _stages(
    block: Callable[[int, int, int], nn.Module], inputs: int, widths: Sequence[int], depth: int
) -> list[nn.Module]:
    """`depth` blocks at each width. Every width after the first halves the map."""
    blocks = []
    for stage, width in enumerate(widths):
        for position in range(depth):
            blocks.append(block(inputs, width, 2 if stage and not position else 1))
            inputs = width
    return blocks
