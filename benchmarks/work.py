"""One stage of every task, on random images. Their content has no effect on the time."""

from importlib.util import find_spec

from benchmarks.common import ON_GPU, noise_images
from raysweep import recipes
from raysweep.data.splits import Splits
from raysweep.training.stage import Stage

LOROT, PRETEXT = recipes.lorot_ood(), recipes.pretext()

# Each with a batch size that two cores get through in a second or so. A GPU takes the recipe's.
WORK = {
    "LoRot-I": (LOROT, 64),
    "LoRot-E": (LOROT.set({"lorot.variant": "e"}), 64),
    "PACS finetune": (recipes.pacs().set({"pretrain.tasks": "none"}), 32),
    "Rotation": (PRETEXT.set({"pretrain.tasks": "rotation"}), 48),
    "Gabor": (PRETEXT.set({"pretrain.tasks": "gabor"}), 64),
    "DeepCluster": (PRETEXT.set({"pretrain.tasks": "deepcluster"}), 128),
    "Rotations": (LOROT.set({"train.tasks": "rotation"}), 16),
    "SLA+SD": (LOROT.set({"train.tasks": "none", "train.objective": "sla"}), 16),
    "IRM": (recipes.pacs_irm().set({"pretrain.tasks": "none"}), 32),
    "SupCLR + LoRot": (recipes.supclr(), 16),
    "LDAM + LoRot": (recipes.imbalanced().set({"train.objective": "ldam"}), 128),
    "PGD + LoRot": (recipes.adversarial(), 16),
    "ImageNet, RandAugment + Mixup + LoRot": (
        recipes.imagenet().set({"train.policy": "randaugment", "train.mixup": 0.2}),
        16,
    ),
}
if not find_spec("faiss"):
    del WORK["DeepCluster"]


def stage_of(work, folder, batches, **shares):
    """The first stage, with that many batches. `shares` size its other sets by the training set."""
    config, cpu_batch = WORK[work]
    tasks, schedule = config.train_tasks(), config.train
    for tasks in config.pretrain_tasks():
        schedule = config.pretrain.schedule(tasks[0].pretraining({}), config.train)
    schedule = schedule.changed({"lr": 1e-3, "keep": "last"})
    schedule = schedule if ON_GPU else schedule.changed({"batch_size": cpu_batch})
    domains, side = 3 if config.data.target else 1, config.data.stored_side
    count = schedule.batch_size * domains * batches
    train = noise_images(folder / f"{work}.rgb", count, side, domains=domains)
    others = {
        name: noise_images(folder / f"{work}-{name}.rgb", round(count * share), side)
        for name, share in shares.items()
    }
    ood = {"ood": others.pop("ood_val")} if "ood_val" in others else {}
    data = Splits(tuple("0123456789"), config.data.size, train, **others, ood_val=ood)
    model = config.model.architecture(tasks[0].prefers_edges)
    return Stage(model, tasks, schedule, data, seed=0, workers=1)
