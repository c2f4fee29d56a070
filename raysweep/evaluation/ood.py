"""OOD scores and their metrics. A higher score always means more like the training data."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from torch import Tensor

from raysweep.settings import Settings

SCORES: dict[str, Callable[[Tensor], Tensor]] = {
    # KL(uniform ‖ softmax), the LoRot paper's score
    "kl": lambda logits: -math.log(logits.shape[1]) - logits.log_softmax(dim=1).mean(dim=1),
    "msp": lambda logits: logits.softmax(dim=1).amax(dim=1),
    "energy": lambda logits: logits.logsumexp(dim=1),
}


class OodSettings(Settings):
    score: Literal["kl", "msp", "energy"] = "kl"


def score(name: str, logits: Tensor) -> np.ndarray:
    # In float32 the softmax of confident predictions rounds to 1, and they would all tie.
    return SCORES[name](logits.double()).numpy()


def detection(known: np.ndarray, unknown: np.ndarray) -> dict[str, float]:
    """AUROC, AUPR and FPR95 in percent, with in-distribution images as the positives."""
    from sklearn.metrics import auc, average_precision_score, roc_curve

    is_known = np.arange(len(known) + len(unknown)) < len(known)
    scores = np.concatenate([known, unknown])
    false_positives, true_positives, _ = roc_curve(is_known, scores, drop_intermediate=False)
    return {
        "auroc": 100 * float(auc(false_positives, true_positives)),
        "aupr": 100 * float(average_precision_score(is_known, scores)),
        "fpr95": 100 * float(false_positives[np.searchsorted(true_positives, 0.95)]),
    }
