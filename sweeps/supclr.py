"""Does LoRot still help beside supervised contrastive learning?

The paper gives the rate as 0.05, and SupContrast recommends 0.5, so both are run.

Cost: 30 trainings of a ResNet-50 for 1,000 epochs on two views, each followed by a linear stage.
Four of the six OOD sets are fetched by hand. Like the paper, it names no winner.
Published mean AUROC: 96.98 alone; 96.28 and 96.90 with Rot (MT, PT); 97.95 and 97.92 with LoRot.
"""

from ray import tune

from raysweep import Sweep, recipes

rates = {"pretrain.lr": tune.grid_search([0.05, 0.5])}

sweep = Sweep(
    recipes.supclr(),
    space=[
        rates
        | {"pretrain.tasks": "supcon+rotation", "rotation.mode": tune.grid_search(["mt", "pt"])},
        rates | {"pretrain.tasks": "supcon+lorot", "lorot.variant": tune.grid_search(["i", "e"])},
    ],
    baseline={"pretrain.tasks": "supcon"},
    per="pretrain.lr",
    seeds=3,
)
