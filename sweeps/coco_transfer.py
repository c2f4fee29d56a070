"""Does a backbone trained with LoRot on ImageNet detect and segment better on COCO?

The three backbones are the first three trials of imagenet.py, and are trained only once for both.

Cost: those 3 trainings, 3 of RetinaNet for 12 epochs and 3 of SOLOv2 for 36. Needs the coco extra.
It names no winner. We could not check the paper's figures, so none are given beside ours.
"""

from ray import tune

from raysweep import Sweep, recipes

backbones = {
    "pretrain.tasks": tune.grid_search(["none", "lorot"]),
    "lorot.variant": tune.grid_search(["i", "e"]),
}

sweep = Sweep(
    recipes.coco_retinanet(),
    space=[{"train.objective": "retinanet"} | backbones, recipes.SOLOV2 | backbones],
    per="train.objective",
    seeds=1,
)
