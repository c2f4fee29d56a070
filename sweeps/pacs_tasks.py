"""Which pretraining makes a classifier hold up on an unseen domain of PACS?

Cost: 7 pretrainings on ImageNet, and 96 finetunes of 100 epochs.
Published mean accuracy, at the best epoch on the target (our oracle column):
R 66.00, G 59.90, DC 60.27, R+G 66.08, R+DC 68.08, R+G+DC 69.32, supervised 67.33, random 55.60.
"""

from ray import tune

from raysweep import Sweep, recipes

sweep = Sweep(
    recipes.pacs(),
    space={"pretrain.tasks": tune.grid_search(recipes.PRETRAININGS)},
    baseline={"pretrain.tasks": "none"},
    maximize="val/accuracy",
    seeds=3,
)
