"""Does invariant risk minimisation beat plain finetuning on PACS, and with which penalty?

Cost: 3 pretrainings on ImageNet, and 84 finetunes of 100 epochs.
Published mean accuracy with IRM, at the best epoch on the target: 60.44 after supervised
pretraining and 65.86 after R+G+DC, against 67.33 and 69.32 without IRM.
"""

from ray import tune

from raysweep import Sweep, recipes

pretrainings = {"pretrain.tasks": tune.grid_search(["supervised", "deepcluster,rotation+gabor"])}
# The IRM authors' tuned values, their script's defaults, and a weight that never rises.
penalties = ((91257.19, 190), (10_000, 100), (1, 0))
plain = recipes.pacs().effective()

sweep = Sweep(
    recipes.pacs_irm(),
    space=[
        pretrainings | {"irm.penalty": penalty, "irm.warmup_steps": steps}
        for penalty, steps in penalties
    ],
    baseline={
        key: plain[key]
        for key in ("train.objective", "train.optimizer", "train.lr", "train.weight_decay")
    },
    maximize="val/accuracy",
    seeds=3,
)
