"""Moon et al. (2022), Tailoring Self-Supervision for Supervised Learning."""

from raysweep.config import Config

PAPER_OOD_SETS = "svhn,lsun_resize,imagenet_resize,lsun_fix,imagenet_fix,cifar100"


def lorot_ood(as_published: bool = False) -> Config:
    """OOD detection on CIFAR-10.

    By default 10% of the training images validate, and every set downloads by itself.
    `as_published` trains on all of them and reports on the paper's six sets.
    """
    config = Config(recipe="lorot_ood").set(
        {
            "data.source": "cifar10",
            "data.size": 32,
            "data.ood": "svhn,cifar100",
            "data.ood_val": "dtd",
            "model.backbone": "preact_resnet18",
            "train.tasks": "lorot",
            "train.epochs": 100,
            "train.batch_size": 64,
            "train.optimizer": "adam",
            "train.lr": 1e-3,
            "train.momentum": 0.5,
            "train.lr_drops": 0.5,
            "train.augment": "pad_crop",
        }
    )
    published = {"data.ood": PAPER_OOD_SETS, "data.ood_val": "none", "data.val_fraction": 0}
    return config.set(published) if as_published else config
