"""What every benchmark needs: images, a clock, and contenders that cannot disturb each other."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import numpy as np
import torch

from raysweep.data.dataset import Pixels
from raysweep.data.splits import ImageSet
from raysweep.world import best_device

DEVICE = best_device()
ON_GPU = DEVICE.type == "cuda"


def noise_images(path, count, side, classes=10, domains=1):
    """A cached set of random images. Their content has no effect on the time."""
    rng = np.random.default_rng(count)
    rng.integers(256, size=(count, side, side, 3), dtype=np.uint8).tofile(path)
    rows = np.arange(count)
    names = tuple(map(str, range(domains)))
    labels = rng.integers(classes, size=count)
    return ImageSet(Pixels(path, side), rows, rows.astype("u8"), labels, rows % domains, names)


def now():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def in_new_process(function, *arguments):
    """raysweep tunes its process's allocator, which must not help the plain recipe."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def race(contenders, rounds):
    """Each contender's median figures. They take turns, so a slow spell hits all alike."""
    runs = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            runs[name].append(in_new_process(*call))
    return {name: [*map(median, zip(*figures, strict=True))] for name, figures in runs.items()}


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
