"""Each task's whole step in our loop, beside the bare network's forward, backward and update."""

from dataclasses import replace
from importlib.util import find_spec
from statistics import median

import torch
from torch.utils._pytree import tree_leaves

from benchmarks.common import DEVICE, now
from benchmarks.work import WORK, stage_of
from raysweep import recipes
from raysweep.data.library import Library
from raysweep.models.backbone import global_average
from raysweep.training.loop import train
from raysweep.training.step import Step
from raysweep.trial import Trial
from raysweep.world import World

STEPS = 7


class Bare:
    """The same passes through the same layers, on inputs that are ready, with no real loss."""

    def __init__(self, stage, inputs):
        self.stage, self.inputs = stage, inputs
        self.step = Step(stage, stage.build_network(DEVICE), World())
        self.step.enter_training_mode()

    def __call__(self):
        for _ in range(self.stage.schedule.attack_steps):
            inputs = self.inputs.clone().requires_grad_()
            torch.autograd.grad(self.total(inputs), inputs)
        self.total(self.inputs).backward()
        self.step.optimizer.step()
        self.step.optimizer.zero_grad()

    def total(self, inputs):
        with torch.autocast(DEVICE.type, torch.bfloat16, self.step.bf16):
            outputs = tree_leaves(self.outputs(inputs))
        return sum(output.float().square().mean() for output in outputs)

    def outputs(self, inputs):
        network, main = self.step.network, self.stage.tasks[0]
        if main.needs_levels:
            head, levels = network.heads[main.head_name], network.backbone.levels(inputs)
            if main.name == "solov2":
                return head(levels)
            return head.head(
                list(head.backbone(dict(zip("012", levels[1:], strict=True))).values())
            )
        maps = network.backbone(inputs)
        seen = {"gabor": lambda maps: maps, "lorot": global_average}
        return [
            head(seen.get(name, network.backbone.embed)(maps))
            for name, head in network.heads.items()
        ]


def compare(stage):
    inference, inputs = stage.untrained(World()), []
    hook = inference.network.backbone.register_forward_pre_hook(lambda _, x: inputs.append(x[0]))
    reports = train(stage, inference, dict)
    next(reports), next(reports)
    hook.remove()
    bare = Bare(stage, inputs[-1].detach())
    bare()
    rounds = []
    for _ in range(STEPS):  # in turn, so that a slow spell hits both
        started = now()
        next(reports)
        between = now()
        bare()
        rounds.append((between - started, now() - between))
    count = stage.schedule.batch_size * len(stage.data.train.domain_names)
    ours, theirs = (median(seconds) for seconds in zip(*rounds, strict=True))
    return count, f"{count / theirs:,.1f}", f"{count / ours:,.1f}", f"{theirs / ours:.0%}"


def detector(config):
    """The recipe's network and picture size, on the built-in drawings."""
    changes = {"data.source": "demo_objects", "pretrain.recipe": "none", "pretrain.tasks": "none"}
    changes |= {"train.batch_size": 2, "solov2.short_sides": 448, "train.lr": 1e-5}
    (stage,) = Trial.plan(config.set(changes | {"data.size": 128}), Library()).stages
    return replace(stage, schedule=stage.schedule.changed({"clip_norm": 35}))


def run(folder):
    yield "Work", "Batch", "Bare, images/s", "raysweep, images/s", "Share"
    for work in WORK:
        yield work, *compare(stage_of(work, folder, STEPS + 2))
    if find_spec("pycocotools"):
        yield "RetinaNet", *compare(detector(recipes.coco_retinanet()))
        yield "SOLOv2", *compare(detector(recipes.coco_solov2()))
