"""Does LoRot help on long-tailed data, with plain cross-entropy and with LDAM-DRW?

For your own imbalanced data: --set data.source=photos --set data.imbalance=1

Cost: 72 trainings of a ResNet-32 for 200 epochs. Like the paper, it names no winner.
Published on CIFAR-10 at ratio 0.01, at the best epoch (our oracle column): 70.36 plain, 74.79 with
LoRot-I and 77.32 with LoRot-E.
"""

from ray import tune

from raysweep import Sweep, recipes

protocols = {
    "data.source": tune.grid_search(["cifar10", "cifar100"]),
    "data.imbalance": tune.grid_search([0.01, 0.02, 0.05]),
    "train.objective": tune.grid_search(["erm", "ldam"]),
}

sweep = Sweep(
    recipes.imbalanced(),
    space=[
        protocols
        | {"train.tasks": "rotation", "rotation.mode": tune.grid_search(["da", "mt", "pt"])},
        protocols | {"train.tasks": "lorot", "lorot.variant": tune.grid_search(["i", "e"])},
    ],
    baseline={"train.tasks": "none"},
    per=list(protocols),
    seeds=1,
)
