"""How does LoRot compare with the other uses of rotation for OOD detection?

Cost: 40 trainings of 100 epochs on CIFAR-10; Rotations and SLA+SD take 4 to 5 times as long each.
Four of the six OOD sets are fetched by hand. Like the paper, it names no winner.
Published mean AUROC: 86.07 without a task, 94.55 for LoRot-I and 94.83 for LoRot-E.
"""

from ray import tune

from raysweep import Sweep, recipes

sweep = Sweep(
    recipes.lorot_ood(as_published=True),
    space=[
        {
            "train.tasks": "rotation",
            "rotation.mode": tune.grid_search(["da", "mt", "pt"]),
            "rotation.weight": 0.1,
        },
        {
            "train.tasks": "rotation",
            "rotation.mode": "all",
            "train.batch_size": 128,
            "ood.score": "rotations",
        },
        {"train.tasks": "none", "train.objective": "sla", "train.batch_size": 128},
        {"train.tasks": "lorot", "lorot.variant": tune.grid_search(["i", "e"])},
    ],
    baseline={"train.tasks": "none"},
    seeds=5,
)
