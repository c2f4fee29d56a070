"""The LoRot paper's pooling table. Like the paper it has no validation set, so no winner.

Cost: 20 trainings of 100 epochs on CIFAR-10. Four of the six OOD sets are fetched by hand.
Published mean AUROC: 94.20 dense, 94.70 reduced dense, 94.90 with global average pooling.
"""

from ray import tune

from raysweep import Sweep, recipes

sweep = Sweep(
    recipes.lorot_ood(as_published=True).set({"lorot.variant": "e", "lorot.weight": 0.1}),
    space={"lorot.pooling": tune.grid_search(["dense", "reduced", "gap"])},
    baseline={"train.tasks": "none"},
    seeds=5,
)
