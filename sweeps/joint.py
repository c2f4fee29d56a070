"""Which tasks and settings, from both papers, give accuracy on a new domain and OOD detection?

Two of PACS's classes are withheld as unknowns: house to select on, and person to report.

Cost: up to 10 pretrainings on ImageNet, and for each of four targets up to 36 finetunes.
Neither paper combines the two, so there is no published result.
"""

from raysweep import Sweep, recipes


def space(trial):
    choose = trial.suggest_categorical
    pretraining = ["none", "rotation", "rotation+gabor", "deepcluster,rotation+gabor"]
    if choose("pretrain.tasks", pretraining) != "none":
        choose("pretrain.lr", [0.003, 0.01, 0.03])  # few values, so that trials share pretrainings
    if "lorot" in choose("train.tasks", ["none", "lorot", "gabor", "lorot+gabor"]):
        trial.suggest_float("lorot.weight", 0.05, 0.6)
        if choose("lorot.variant", ["i", "e"]) == "i":
            choose("lorot.patch", ["2,0.5", "2,0.25", "0.25,0.5"])
        else:
            choose("lorot.pooling", ["gap", "reduced", "dense"])
    trial.suggest_float("train.lr", 3e-4, 1e-2, log=True)


sweep = Sweep(
    recipes.pacs().set(
        {"data.ood": "class:person", "data.ood_val": "class:house", "deepcluster.lr": 0.05}
    ),
    space,
    baseline={"pretrain.tasks": "none"},
    maximize=["val/accuracy", "val/auroc"],
    trials=24,
    seeds=3,
)
