"""A classifier's named figures, in percent."""

from statistics import fmean

import numpy as np
from torch import Tensor

from raysweep.data.splits import ImageSet, Splits
from raysweep.evaluation.attacks import attacked_logits
from raysweep.evaluation.inference import Inference
from raysweep.evaluation.scorer import Scorer


def validation_metrics(
    inference: Inference, data: Splits, scorer: Scorer
) -> tuple[dict[str, float], float | None]:
    """The figures that search may see, and the score below which an image counts as unknown.

    Nothing here reads a test set.
    """
    if not data.val:
        return {}, None
    scorer = scorer.chosen()
    val = scorer.over(inference, data.val)
    metrics = {f"val/{name}": value for name, value in accuracies(val.logits, data.val).items()}
    ((name, known),) = val.scores.items()
    if data.ood_val:
        unknown = (scorer.over(inference, images) for images in data.ood_val.values())
        metrics["val/auroc"] = fmean(auroc(known, own.scores[name]) for own in unknown)
    return metrics, threshold(known)


def oracle_metrics(inference: Inference, data: Splits) -> dict[str, float]:
    """Test accuracy in training, for papers that report their best epoch. Nothing acts on it."""
    if not data.test:
        return {}
    by_domain = domain_accuracies(inference.logits(data.test), data.test)
    named = {f"oracle/{name}/accuracy": value for name, value in by_domain.items() if name}
    return {"oracle/accuracy": fmean(by_domain.values()), **named}


def reported_metrics(inference: Inference, data: Splits, scorer: Scorer) -> dict[str, float]:
    """Test accuracy, and every OOD score on every OOD set from one pass over each."""
    if not data.test:
        return {}
    _, logits, known = scorer.over(inference, data.test)
    metrics = {f"test/{name}": value for name, value in accuracies(logits, data.test).items()}
    by_domain = domain_accuracies(logits, data.test)
    metrics |= {f"domain/{name}/accuracy": value for name, value in by_domain.items() if name}

    unknown = {name: scorer.over(inference, images).scores for name, images in data.ood.items()}
    for kind in known if unknown else ():
        by_set = {name: detection(known[kind], own[kind]) for name, own in unknown.items()}
        by_set["mean"] = {
            figure: fmean(figures[figure] for figures in by_set.values())
            for figure in ("auroc", "aupr", "fpr95")
        }
        infix = "" if kind == scorer.scores[0].name else f"{kind}/"
        for name, figures in by_set.items():
            metrics |= {f"ood/{name}/{infix}{figure}": value for figure, value in figures.items()}
    return metrics


def accuracies(logits: Tensor, images: ImageSet) -> dict[str, float]:
    """Domains count equally. In the balanced accuracy classes do instead."""
    figures = {"accuracy": fmean(domain_accuracies(logits, images).values())}
    correct, classes = (
        logits.argmax(dim=1).numpy() == images.labels,
        np.unique(images.labels, return_inverse=True)[1],
    )
    figures["balanced_accuracy"] = 100 * float(
        (np.bincount(classes, correct) / np.bincount(classes)).mean()
    )
    if logits.shape[1] > 5:
        figures["top5"] = fmean(domain_accuracies(logits, images, top=5).values())
    return figures


def robust_accuracy(inference: Inference, images: ImageSet, attack: str, radius: float) -> float:
    return fmean(
        domain_accuracies(attacked_logits(inference, images, attack, radius), images).values()
    )


def domain_accuracies(logits: Tensor, images: ImageSet, top: int = 1) -> dict[str, float]:
    correct = (logits.topk(top).indices.numpy() == images.labels[:, None]).any(axis=1)
    shares = np.bincount(images.domains, correct) / np.bincount(images.domains)
    return dict(zip(images.domain_names, (100 * shares).tolist(), strict=True))


def auroc(known: Tensor, unknown: Tensor) -> float:
    from sklearn.metrics import roc_auc_score

    return 100 * float(roc_auc_score(*_labelled(known, unknown)))


def detection(known: Tensor, unknown: Tensor) -> dict[str, float]:
    """AUROC, AUPR and FPR95, with in-distribution images as the positives."""
    from sklearn.metrics import average_precision_score

    return {
        "auroc": auroc(known, unknown),
        "aupr": 100 * float(average_precision_score(*_labelled(known, unknown))),
        "fpr95": 100 * float((np.asarray(unknown) >= threshold(known)).mean()),
    }


def _labelled(known: Tensor, unknown: Tensor) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(len(known) + len(unknown)) < len(known), np.concatenate([known, unknown])


def threshold(known: Tensor) -> float:
    """The highest score that at least 95% of the known images reach."""
    return float(np.sort(np.asarray(known))[len(known) // 20])
