"""What `--demo` swaps in, so that anything runs in about two minutes, offline."""

from raysweep.config import Config


def shrink(config: Config) -> Config:
    data = config.data
    return config.set(
        {
            "data.source": "demo_digits",
            "data.ood": "demo_letters,demo_scenes" if data.ood else "none",
            "data.ood_val": "demo_scribbles" if data.ood_val else "none",
            "data.size": 32,
            "model.backbone": "tiny",
            "train.epochs": min(config.train.epochs, 20),
            "train.batch_size": min(config.train.batch_size, 32),
        }
    )
