"""ResNet-50 on images that are read from the cache file, beside images held on the device."""

import sys
from unittest.mock import patch

from benchmarks.common import ON_GPU, in_new_process
from benchmarks.epochs import time_ours
from benchmarks.work import stage_of
from raysweep.data import feed


def seconds_with_budget(stage, budget):
    with patch.object(feed, "resident_budget", lambda device: budget):
        return time_ours(stage)


def run(folder):
    stage = stage_of("ImageNet, RandAugment + Mixup + LoRot", folder, 40 if ON_GPU else 8)
    held, read = (in_new_process(seconds_with_budget, stage, size) for size in (sys.maxsize, 0))
    images = len(stage.data.train)
    yield "Resident, images/s", "Streamed, images/s", "Share"
    yield f"{images / held:,.1f}", f"{images / read:,.1f}", f"{held / read:.0%}"
