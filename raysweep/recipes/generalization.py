"""Albuquerque et al. (2020), Improving out-of-distribution generalization via multi-task
self-supervised pretraining."""

from dataclasses import replace

from raysweep.config import Config

# The paper's rows: its six pretext combinations, and its two baselines.
PRETEXT_TASKS = (
    "rotation",
    "gabor",
    "deepcluster",
    "rotation+gabor",
    "deepcluster,rotation",
    "deepcluster,rotation+gabor",
)
PRETRAININGS = (*PRETEXT_TASKS, "supervised", "none")


def pretext() -> Config:
    """Pretraining on ImageNet alone, scored on its validation set."""
    return Config(recipe="pretext").set(
        {
            "data.size": 224,
            "model.backbone": "alexnet_bn",
            "pretrain.source": "imagenet",
            "pretrain.tasks": "deepcluster,rotation+gabor",
            "train.objective": "none",
        }
    )


def pacs() -> Config:
    """That pretraining, then finetuning on three domains of PACS to test on the fourth."""
    return replace(pretext(), recipe="pacs").set(
        {
            "data.source": "pacs",
            "data.target": "each",
            "data.fit": "stretch",
            "train.objective": "erm",
            "train.epochs": 100,
            "train.batch_size": 64,
            "train.optimizer": "sgd",
            "train.lr": 1e-3,
            "train.weight_decay": 5e-5,
            "train.augment": "resized_crop",
            "train.crop_area": 0.7,
            "train.keep": "best",
            "train.oracle": True,
        }
    )


def vlcs() -> Config:
    """As `pacs`, but 30% of each domain is its test part, and a fifth of the rest validates."""
    return replace(pacs(), recipe="vlcs").set(
        {
            "data.source": "vlcs",
            "data.target_part": "test",
            "data.test_fraction": 0.3,
            "data.val_fraction": 0.2,
            "pretrain.tasks": "deepcluster,rotation",
        }
    )


def pacs_irm() -> Config:
    """As `pacs`, with IRM and its authors' optimiser."""
    optimiser = {"train.optimizer": "adam", "train.lr": 4.8985e-4, "train.weight_decay": 0}
    return pacs().set({"train.objective": "irm", **optimiser})
