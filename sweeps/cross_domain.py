"""Which pretraining transfers best from one source domain, to Sketch and to LabelMe?

Cost: 7 pretrainings on ImageNet, and 126 finetunes. `--set data.source=pacs` runs one half.
Published, as charts only: self-supervision beats supervised pretraining on Sketch, and at least
matches it on LabelMe.
"""

from ray import tune

from raysweep import Sweep, recipes

tasks = {"pretrain.tasks": tune.grid_search(recipes.PRETEXT_TASKS)}
pacs = {
    "data.source": "pacs",
    "data.domains": tune.grid_search(["photo", "art_painting", "cartoon"]),
    "data.target": "sketch",
}
vlcs = {
    "data.source": "vlcs",
    "data.domains": tune.grid_search(["voc2007", "caltech101", "sun09"]),
    "data.target": "labelme",
    "data.target_part": "test",
    "data.val_fraction": 0.2,
}

sweep = Sweep(
    recipes.pacs().set({"data.test_fraction": 0.3}),
    space=[pacs | tasks, vlcs | tasks],
    baseline={"pretrain.tasks": "supervised"},
    maximize="val/accuracy",
    per=["data.source", "data.domains", "data.target"],
    seeds=3,
)
