"""Does LoRot help on ImageNet, alone and beside Mixup, AutoAugment and RandAugment?

Cost: 12 trainings of a ResNet-50 for 300 epochs. --set workers=8 spreads each over 8 GPUs.
Like the paper it reports the validation set, at the best epoch on it, and names no winner.
Published top-1 and top-5: 76.32 and 92.95 plain, 77.71 and 93.60 with LoRot-I, 77.72 and 93.66
with LoRot-E.
"""

from ray import tune

from raysweep import Sweep, recipes

tasks = {
    "train.tasks": tune.grid_search(["none", "lorot"]),
    "lorot.variant": tune.grid_search(["i", "e"]),
}
policies = tune.grid_search(["autoaugment", "randaugment"])

sweep = Sweep(
    recipes.imagenet(),
    space=[tasks, tasks | {"train.mixup": 0.2}, tasks | {"train.policy": policies}],
    baseline={"train.tasks": "none"},
    seeds=1,
)
