"""The accuracy columns of the LoRot paper's λ, patch and pooling tables.

Cost: 108 trainings of a ResNet-50 for 500 epochs. Like the paper, it names no winner.
Published on CIFAR-10 and -100: 95.01 and 75.07 without LoRot; at λ = 0.2, 96.16 and 76.60 for
LoRot-I, and 95.96 and 76.36 for LoRot-E.
"""

from ray import tune

from raysweep import Sweep, recipes

both = {"data.source": tune.grid_search(["cifar10", "cifar100"])}
weights = tune.grid_search([0.1, 0.2, 0.3, 0.4, 0.5])
patches = tune.grid_search([(2, 8), (8, 16), (2, 2), (8, 8), (16, 16)])

sweep = Sweep(
    recipes.cifar_accuracy(),
    space=[
        both | {"lorot.variant": tune.grid_search(["i", "e"]), "lorot.weight": weights},
        both | {"lorot.variant": "i", "lorot.patch": patches},
        both | {"lorot.variant": "e", "lorot.pooling": tune.grid_search(["dense", "reduced"])},
    ],
    baseline={"train.tasks": "none"},
    per="data.source",
    seeds=3,
)
