"""Does a rotation task make adversarial training more robust?

Cost: 4 trainings of a WRN-40-2 for 200 epochs, with eleven passes in each step; Rotations takes
five times as long. It names no winner, and we have no published figures to give beside ours.
"""

from ray import tune

from raysweep import Sweep, recipes

sweep = Sweep(
    recipes.adversarial(),
    space=[
        {"train.tasks": "rotation"},
        {"train.tasks": "lorot", "lorot.variant": tune.grid_search(["i", "e"])},
    ],
    baseline={"train.tasks": "none"},
    seeds=1,
)
