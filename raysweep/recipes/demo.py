"""What `--demo` swaps in, so that anything runs in about two minutes, offline."""

from collections.abc import Sequence

from raysweep.config import Config
from raysweep.data.catalog import PACS_DOMAINS, VLCS_DOMAINS
from raysweep.data.settings import EACH
from raysweep.training.schedule import SAME

LARGE_GRIDS = ("cifar_accuracy", "imagenet", "imbalanced")

# The demo's domains are named after PACS's.
STAND_INS = dict(
    zip((*PACS_DOMAINS, *VLCS_DOMAINS, EACH), (*PACS_DOMAINS, *PACS_DOMAINS, EACH), strict=True)
)


def shrink(config: Config) -> Config:
    data, train = config.data, config.train
    has_domains = bool(data.target or data.domains)
    target = _stand_ins(data.target) or PACS_DOMAINS[-1:] * bool(data.target)
    # Held-out domains multiply the trainings, and attacks and extra views the cost of each.
    costly = (
        has_domains
        or train.attack_steps
        or config.pretrain.source == SAME
        or config.recipe in LARGE_GRIDS
    )
    small = {
        "data.source": "demo_domains" if has_domains else "demo_digits",
        "data.target": target,
        "data.domains": [name for name in _stand_ins(data.domains) if name not in target],
        "data.ood": "demo_letters,demo_symbols" if data.ood else "none",
        "data.ood_val": "demo_scribbles" if data.ood_val else "none",
        "data.size": 32,
        "model.backbone": "tiny",
        "model.weights": "none",
        "pretrain.source": SAME if config.pretrain.source == SAME else "demo_capitals",
        "pretrain.epochs": 6,
        "pretrain.batch_size": 32,
        "pretrain.crop_area": 0.5,
        "train.epochs": min(train.epochs, 6 if costly else 20),
        "train.batch_size": min(train.batch_size, 12 if has_domains else 32),
        "train.lr": min(train.lr, 0.02),  # the papers' largest rates are for far larger batches
        "train.crop_area": max(train.crop_area, 0.5),
    }
    return config.set(small | (_detection(train.objective) if config.recipe == "coco" else {}))


def _detection(objective: str) -> dict[str, object]:
    """A pyramid needs a deeper backbone and larger pictures."""
    sides = {f"{objective}.{key}": 64 for key in ("short_sides", "test_side", "longest_side")}
    return sides | {
        f"{objective}.channels": 32,
        "data.source": "demo_objects",
        "data.size": 64,
        "model.backbone": "timm/test_resnet",
        "pretrain.size": 32,
        "pretrain.epochs": 3,
        "pretrain.lr": 0.02,
        "train.epochs": 8,
        "train.batch_size": 4,
        "train.optimizer": "adam",
        "train.lr": 1e-3,
        "train.clip_norm": 35,
    }


def _stand_ins(domains: Sequence[str]) -> list[str]:
    return [STAND_INS[name.lower()] for name in domains if name.lower() in STAND_INS]
