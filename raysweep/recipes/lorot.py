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


def cifar_accuracy() -> Config:
    """Accuracy on CIFAR, with all training images. The paper's gaps are filled from SupContrast."""
    return Config(recipe="cifar_accuracy").set(
        {
            "data.source": "cifar10",
            "data.val_fraction": 0,
            "model.backbone": "cifar_resnet50",
            "train.tasks": "lorot",
            "train.epochs": 500,
            "train.batch_size": 256,
            "train.lr": 0.2,
            "train.weight_decay": 1e-4,
            "train.lr_decay": "cosine",
            "train.augment": "resized_crop",
            "train.crop_area": 0.2,
            "lorot.weight": 0.2,
        }
    )


def supclr() -> Config:
    """Supervised contrastive training on CIFAR-10, then a linear classifier on frozen features."""
    return Config(recipe="supclr").set(
        {
            "data.source": "cifar10",
            "data.val_fraction": 0,
            "data.ood": PAPER_OOD_SETS,
            "model.backbone": "cifar_resnet50",
            "pretrain.source": "same",
            "pretrain.tasks": "supcon+lorot",
            "pretrain.seed": "none",
            "rotation.weight": 0.1,
            "train.frozen": "all",
            "train.epochs": 100,
            "train.batch_size": 512,
            "train.lr": 5,
            "train.lr_drops": (0.6, 0.75, 0.9),
            "train.lr_drop_factor": 0.2,
            "train.augment": "resized_crop",
            "train.crop_area": 0.2,
        }
    )


def imbalanced() -> Config:
    """Long-tailed CIFAR-10, after Cao et al. (2019)."""
    return Config(recipe="imbalanced").set(
        {
            "data.source": "cifar10",
            "data.imbalance": 0.01,
            "data.val_fraction": 0,
            "model.backbone": "resnet32",
            "rotation.weight": 0.1,
            "train.tasks": "lorot",
            "train.epochs": 200,
            "train.batch_size": 128,
            "train.lr": 0.1,
            "train.weight_decay": 2e-4,
            "train.warmup": 0.025,
            "train.warmup_by": "epoch",
            "train.lr_drops": (0.8, 0.9),
            "train.lr_drop_factor": 0.01,
            "train.oracle": True,
        }
    )


def adversarial() -> Config:
    """PGD training on CIFAR-10, after Hendrycks et al. (2019)."""
    return Config(recipe="adversarial").set(
        {
            "data.source": "cifar10",
            "data.val_fraction": 0,
            "eval.attacks": "pgd20,pgd100",
            "model.backbone": "wrn40_2",
            "rotation.weight": 0.5,
            "train.tasks": "lorot",
            "train.attack_steps": 10,
            "train.epochs": 200,
            "train.batch_size": 128,
            "train.optimizer": "nesterov",
            "train.lr": 0.1,
            "train.weight_decay": 5e-4,
            "train.lr_decay": "cosine",
            "train.lr_floor": 1e-5,
        }
    )


def imagenet() -> Config:
    """ResNet-50 on ImageNet, reported on its validation set. Gaps are filled from CutMix."""
    return Config(recipe="imagenet").set(
        {
            "data.source": "imagenet",
            "data.size": 224,
            "data.zoom": 256 / 224,
            "data.test_fraction": 0,
            "model.backbone": "torchvision/resnet50",
            "train.tasks": "lorot",
            "train.epochs": 300,
            "train.batch_size": 256,
            "train.optimizer": "nesterov",
            "train.lr": 0.1,
            "train.weight_decay": 1e-4,
            "train.lr_drops": (0.25, 0.5, 0.75),
            "train.augment": "resized_crop",
            "train.jitter": (0.4, 0.4, 0.4, 0),
            "train.lighting": 0.1,
            "train.keep": "best",
        }
    )


def coco_retinanet() -> Config:
    """The `imagenet` recipe's backbone, then RetinaNet's 1× schedule on COCO."""
    return Config(recipe="coco").set(
        {
            "data.source": "coco",
            "data.size": 640,  # no COCO image is larger, so the cache loses no detail
            "data.fit": "stretch",
            "data.val_fraction": 0,
            "model.backbone": "torchvision/resnet50",
            "pretrain.recipe": "imagenet",
            "pretrain.tasks": "lorot",
            "train.objective": "retinanet",
            "train.augment": "none",
            "train.frozen": "conv1,bn1,layer1",
            "train.freeze_bn": True,
            "train.epochs": 12,
            "train.batch_size": 16,
            "train.lr": 0.01,
            "train.weight_decay": 1e-4,
            "train.warmup": 0.0057,  # 500 steps
            "train.warmup_from": 0.001,
            "train.lr_drops": (0.6666, 0.9166),
        }
    )


SOLOV2 = {
    "train.objective": "solov2",
    "train.epochs": 36,
    "train.warmup": 0.0019,  # 500 steps
    "train.warmup_from": 0.01,
    "train.lr_drops": (0.75, 0.9166),
    "train.clip_norm": 35,
}


def coco_solov2() -> Config:
    """The same backbone, then real-time SOLOv2's 3× schedule."""
    return coco_retinanet().set(SOLOV2)
