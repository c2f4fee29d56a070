"""Refusing a score before training, since it would otherwise fail only afterwards."""

import torch

from raysweep.errors import InputError
from raysweep.evaluation.probe import probe_images
from raysweep.evaluation.scorer import apply_score
from raysweep.evaluation.scores import OodScore, OodSettings
from raysweep.evaluation.scores.state import fit_score
from raysweep.extensions import is_ours
from raysweep.models.network import CLASSIFIER, Network, seeded
from raysweep.tasks.base import Site, Task
from raysweep.usercode import blame

MOST_RANDOM_FEATURES = 2048
IMAGES = 3

_passed: set[tuple[object, ...]] = set()  # a sweep plans many trials with the same score and head


def check_scores(ood: OodSettings, site: Site) -> None:
    heads = [task.name for task in site.tasks if isinstance(task, Task) and task.has_head]
    for kind in ood.kinds():
        if (task := kind.needs_task) and task not in heads:
            raise InputError(
                f"The {kind.name} score needs a {task} head: add {task} to train.tasks."
            )
        case = kind, type(site.tasks[0]), site.width, site.classes
        if is_ours(kind) or case in _passed:
            continue
        try:
            with seeded("check"), torch.no_grad():
                _try_out(ood.build(kind.name), site)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"The score {kind.name} fails. {blame(error) or error}") from None
        _passed.add(case)


def _try_out(score: OodScore, site: Site) -> None:
    """Fit it on random features, and score a few images with an untrained network."""
    heads = {task.head_name: task.head(site) for task in site.tasks}
    network = Network(site.backbone, heads).eval()
    count = max(site.classes, min(len(site.train), MOST_RANDOM_FEATURES))
    features, labels = torch.rand(count, site.width), torch.arange(count) % site.classes
    try:
        fit_score(score, features, labels, heads[CLASSIFIER])
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError):
        return  # random features may be the cause, as of a singular matrix or an empty selection
    images = probe_images(IMAGES, site.size)
    apply_score(score, network, images, *network.classify(images))
