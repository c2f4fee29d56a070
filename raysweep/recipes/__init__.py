"""The papers' protocols. A recipe only chooses settings, and any of them can be changed."""

from collections.abc import Callable

from raysweep.config import Config
from raysweep.recipes.finetune import finetune
from raysweep.recipes.generalization import PRETEXT_TASKS as PRETEXT_TASKS
from raysweep.recipes.generalization import PRETRAININGS as PRETRAININGS
from raysweep.recipes.generalization import pacs, pacs_irm, pretext, vlcs
from raysweep.recipes.lorot import SOLOV2 as SOLOV2
from raysweep.recipes.lorot import (
    adversarial,
    cifar_accuracy,
    coco_retinanet,
    coco_solov2,
    imagenet,
    imbalanced,
    lorot_ood,
    supclr,
)

RECIPES: dict[str, Callable[[], Config]] = {
    recipe.__name__: recipe
    for recipe in (
        *(finetune, pretext, pacs, pacs_irm, vlcs),
        *(lorot_ood, cifar_accuracy, supclr, imbalanced, adversarial, imagenet),
        *(coco_retinanet, coco_solov2),
    )
}
