"""The head that Rotation and DeepCluster share."""

from torch import Tensor, nn

from raysweep.tasks.base import Site

WEIGHT_STD = 0.01


class PretextHead(nn.Module):
    """AlexNet's two dense layers and an output layer. On other backbones, just the output."""

    def __init__(self, site: Site, outputs: int) -> None:
        super().__init__()
        width = site.backbone.head_width
        self.hidden, self.output = nn.Sequential(), _linear(width or site.width, outputs)
        if width:
            self.hidden.extend([nn.Dropout(), _linear(site.width, width), nn.ReLU(inplace=True)])
            self.hidden.extend([nn.Dropout(), _linear(width, width)])

    def forward(self, vectors: Tensor) -> Tensor:
        return self.output(self.hidden(vectors).relu() if self.hidden else vectors)


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=WEIGHT_STD)
    nn.init.zeros_(layer.bias)
    return layer
