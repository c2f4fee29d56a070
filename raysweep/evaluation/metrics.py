"""A classifier's named figures, in percent."""

from statistics import fmean

import numpy as np
from torch import Tensor

from raysweep.data.splits import ImageSet, Splits
from raysweep.evaluation.inference import Inference
from raysweep.evaluation.ood import SCORES, detection, score


def validation_metrics(inference: Inference, data: Splits, score_name: str) -> dict[str, float]:
    """The figures that search may see. Nothing here reads a test set."""
    if not data.val:
        return {}
    logits = inference.logits(data.val)
    metrics = {"val/accuracy": fmean(domain_accuracies(logits, data.val).values())}
    if data.ood_val:
        known = score(score_name, logits)
        unknown = (score(score_name, inference.logits(images)) for images in data.ood_val.values())
        metrics["val/auroc"] = fmean(detection(known, scores)["auroc"] for scores in unknown)
    return metrics


def oracle_metrics(inference: Inference, data: Splits) -> dict[str, float]:
    """Test accuracy in training, for papers that report their best epoch. Nothing acts on it."""
    if not data.test:
        return {}
    accuracies = domain_accuracies(inference.logits(data.test), data.test)
    by_domain = {f"oracle/{name}/accuracy": value for name, value in accuracies.items() if name}
    return {"oracle/accuracy": fmean(accuracies.values()), **by_domain}


def reported_metrics(inference: Inference, data: Splits, score_name: str) -> dict[str, float]:
    """Test accuracy, and every OOD score on every OOD set from one pass over each."""
    if not data.test:
        return {}
    logits = inference.logits(data.test)
    accuracies = domain_accuracies(logits, data.test)
    metrics = {"test/accuracy": fmean(accuracies.values())}
    metrics |= {f"domain/{name}/accuracy": value for name, value in accuracies.items() if name}

    ood_logits = {name: inference.logits(images) for name, images in data.ood.items()}
    for kind in SCORES if ood_logits else ():
        known = score(kind, logits)
        by_set = {name: detection(known, score(kind, other)) for name, other in ood_logits.items()}
        by_set["mean"] = {
            figure: fmean(figures[figure] for figures in by_set.values())
            for figure in ("auroc", "aupr", "fpr95")
        }
        infix = "" if kind == score_name else f"{kind}/"
        for name, figures in by_set.items():
            metrics |= {f"ood/{name}/{infix}{figure}": value for figure, value in figures.items()}
    return metrics


def domain_accuracies(logits: Tensor, images: ImageSet) -> dict[str, float]:
    correct = logits.argmax(dim=1).numpy() == images.labels
    shares = np.bincount(images.domains, correct) / np.bincount(images.domains)
    return dict(zip(images.domain_names, (100 * shares).tolist(), strict=True))
