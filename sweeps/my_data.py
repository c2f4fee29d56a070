"""Does a self-supervised task help on my own images? Copy this file and change what you like.

    raysweep data photos
    raysweep my_data.py --set data.source=photos

Cost: 18 finetunes of 20 epochs, for each domain if the data has several.
"""

import torch
from ray import tune
from torch import nn

from raysweep import Sweep, Task, recipes


class UpsideDown(Task):
    """An example of a task of your own: tell whether an image was turned over."""

    name = "upside_down"

    weight: float = 0.1
    share: float = 0.5  # of the images that are turned

    def head(self, site):
        return nn.Linear(site.width, 2)

    def view(self, batch, draws):
        turned = draws.uniform() < self.share
        images = torch.where(turned[:, None, None, None], batch.images.flip(2), batch.images)
        return images, turned.long()


sweep = Sweep(
    recipes.finetune(),
    space={
        "train.tasks": tune.grid_search(["none", "lorot", "upside_down"]),
        "train.lr": tune.grid_search([3e-4, 1e-3]),
    },
    baseline={"train.tasks": "none"},
    maximize="val/accuracy",
    seeds=3,
)
