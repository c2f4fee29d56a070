"""What `--demo` swaps in, so that anything runs in about two minutes, offline."""

from collections.abc import Sequence

from raysweep.config import Config
from raysweep.data.catalog import PACS_DOMAINS, VLCS_DOMAINS
from raysweep.data.settings import EACH

# The demo's domains are named after PACS's.
STAND_INS = dict(
    zip((*PACS_DOMAINS, *VLCS_DOMAINS, EACH), (*PACS_DOMAINS, *PACS_DOMAINS, EACH), strict=True)
)


def shrink(config: Config) -> Config:
    data = config.data
    has_domains = bool(data.target or data.domains)
    target = _stand_ins(data.target) or PACS_DOMAINS[-1:] * bool(data.target)
    return config.set(
        {
            "data.source": "demo_domains" if has_domains else "demo_digits",
            "data.target": target,
            "data.domains": [name for name in _stand_ins(data.domains) if name not in target],
            "data.ood": "demo_letters,demo_symbols" if data.ood else "none",
            "data.ood_val": "demo_scribbles" if data.ood_val else "none",
            "data.size": 32,
            "model.backbone": "tiny",
            "model.weights": "none",
            "pretrain.source": "demo_capitals",
            "pretrain.epochs": 6,
            "pretrain.batch_size": 32,
            "pretrain.crop_area": 0.5,
            # Each held-out domain multiplies the trainings, so those are shorter.
            "train.epochs": min(config.train.epochs, 6 if has_domains else 20),
            "train.batch_size": min(config.train.batch_size, 12 if has_domains else 32),
        }
    )


def _stand_ins(domains: Sequence[str]) -> list[str]:
    return [STAND_INS[name.lower()] for name in domains if name.lower() in STAND_INS]
