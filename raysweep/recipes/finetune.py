"""A starting point for your own images."""

from raysweep.config import Config


def finetune() -> Config:
    """An ImageNet-pretrained ResNet-50. If the data has domains, each is held out in turn."""
    return Config().set(
        {
            "data.source": "my_data",
            "data.target": "each",
            "data.size": 224,
            "data.zoom": 256 / 224,
            "model.backbone": "timm/resnet50.a1_in1k",
            "model.pretrained": True,
            "train.epochs": 20,
            "train.batch_size": 32,
            "train.largest_batch": 96,
            "train.optimizer": "adamw",
            "train.lr": 1e-3,
            "train.weight_decay": 0.01,
            "train.lr_decay": "cosine",
            "train.warmup": 0.05,
            "train.augment": "resized_crop",
            "train.crop_area": 0.35,
            "train.keep": "best",
        }
    )
