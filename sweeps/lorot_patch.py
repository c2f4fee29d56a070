"""The LoRot paper's patch-size table. Like the paper it has no validation set, so no winner.

Cost: 35 trainings of 100 epochs on CIFAR-10. Four of the six OOD sets are fetched by hand.
Published mean AUROC, in the order below: 94.55, 94.51, 95.38, 93.64, 94.16, 95.06.
"""

from ray import tune

from raysweep import Sweep, recipes

sweep = Sweep(
    recipes.lorot_ood(as_published=True).set({"lorot.variant": "i", "lorot.weight": 0.1}),
    space={"lorot.patch": tune.grid_search([(2, 16), (2, 8), (8, 16), (2, 2), (8, 8), (16, 16)])},
    baseline={"train.tasks": "none"},
    seeds=5,
)
