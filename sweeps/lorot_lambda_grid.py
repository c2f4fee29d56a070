"""The LoRot paper's λ table. Like the paper it has no validation set, so it names no winner.

Cost: 55 trainings of 100 epochs on CIFAR-10. Four of the six OOD sets are fetched by hand.
Published mean AUROC for λ = 0.1 to 0.5, beside 86.07 without LoRot:
    LoRot-I  94.55  95.20  94.88  94.98  94.90
    LoRot-E  94.83  94.83  94.63  94.56  94.55
"""

from ray import tune

from raysweep import Sweep, recipes

sweep = Sweep(
    recipes.lorot_ood(as_published=True),
    space={
        "lorot.variant": tune.grid_search(["i", "e"]),
        "lorot.weight": tune.grid_search([0.1, 0.2, 0.3, 0.4, 0.5]),
    },
    baseline={"train.tasks": "none"},
    seeds=5,
)
