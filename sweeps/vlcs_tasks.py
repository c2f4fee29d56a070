"""Which pretraining makes a classifier hold up on an unseen domain of VLCS?

Cost: 7 pretrainings on ImageNet, and 96 finetunes of 100 epochs.
Published mean accuracy, at the best epoch on the target (our oracle column):
R 67.60, G 62.73, DC 68.20, R+G 67.72, R+DC 69.78, R+G+DC 67.67, supervised 70.69, random 59.86.
"""

from ray import tune

from raysweep import Sweep, recipes

sweep = Sweep(
    recipes.vlcs(),
    space={"pretrain.tasks": tune.grid_search(recipes.PRETRAININGS)},
    baseline={"pretrain.tasks": "none"},
    maximize="val/accuracy",
    seeds=3,
)
