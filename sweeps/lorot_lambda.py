"""How much should LoRot's loss weigh, and which variant detects unknown inputs best?

Cost: up to 32 trainings of 100 epochs on CIFAR-10.
Published, over six OOD sets: mean AUROC 86.07 without LoRot, and 94.55 to 95.20 with it.
"""

from ray import tune

from raysweep import Sweep, recipes

sweep = Sweep(
    recipes.lorot_ood(),
    space={"lorot.variant": tune.choice(["i", "e"]), "lorot.weight": tune.uniform(0.05, 0.6)},
    # The paper's ten points run first, and are never pruned.
    start=[
        {"lorot.variant": variant, "lorot.weight": weight}
        for weight in (0.1, 0.2, 0.3, 0.4, 0.5)
        for variant in ("i", "e")
    ],
    baseline={"train.tasks": "none"},
    maximize="val/auroc",
    trials=20,
    seeds=3,
)
