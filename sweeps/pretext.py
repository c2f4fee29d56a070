"""How well is each pretext task solved, alone and with the others, and at which learning rate?

The rate is chosen for each combination on the pretraining data's validation set.

Cost: 16 pretrainings on ImageNet: one DeepCluster of 200 epochs, and the rest of 20.
Published             R      G     R+G    R+DC   R+G+DC
  Rotation accuracy   90.19        87.45  72.68  79.92
  Gabor loss                 0.42  0.46          0.48
"""

from ray import tune

from raysweep import Sweep, recipes

sweep = Sweep(
    # DeepCluster has no validation loss, so it keeps its authors' rate and is trained once.
    recipes.pretext().set({"deepcluster.lr": 0.05}),
    space={
        "pretrain.tasks": tune.grid_search(
            [t for t in recipes.PRETEXT_TASKS if t != "deepcluster"]
        ),
        "pretrain.lr": tune.grid_search([0.003, 0.01, 0.03]),
    },
    minimize="val/loss",
    per="pretrain.tasks",
    seeds=1,
)
