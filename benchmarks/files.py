"""Indexing, reopening and decoding folders of JPEGs, beside one pass of an ImageFolder."""

import os
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image

from benchmarks.common import in_new_process
from raysweep.data.library import Library

SIDE = 64


def write_folders(root, count, size):
    """Smooth noise, which compresses about as well as a photograph. Every file is different."""
    rng = np.random.default_rng(0)
    for n in range(count):
        noise = rng.integers(256, size=(size[1] // 6, size[0] // 6, 3), dtype=np.uint8)
        (folder := root / f"class{n % 100}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC).save(folder / f"{n}.jpg")


def peak_megabytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


def time_ours(root, cache):
    os.environ["RAYSWEEP_CACHE"] = str(cache)
    times, before = [perf_counter()], peak_megabytes()
    dataset = Library().dataset(str(root))
    times.append(perf_counter())
    dataset.decode(np.arange(len(dataset.index)), SIDE, "crop")
    times.append(perf_counter())
    assert len(set(dataset.index_with_copies.copies)) == len(dataset.index)
    times.append(perf_counter())
    Library().dataset(str(root)).decode(np.arange(len(dataset.index)), SIDE, "crop")
    times.append(perf_counter())
    return *np.diff(times), peak_megabytes() - before


def time_image_folder(root):
    from torchvision import datasets, transforms

    steps = [transforms.Resize(SIDE), transforms.CenterCrop(SIDE), transforms.PILToTensor()]
    images = datasets.ImageFolder(root, transforms.Compose(steps))
    started = perf_counter()
    for _ in images:
        pass
    return perf_counter() - started


def run(folder):
    yield (
        "Files",
        "Index, s",
        "Reopen, s",
        "Decode, s",
        "ImageFolder, s",
        "Finding copies, s",
        "Added memory, MB",
    )
    for count, size in ((10_000, (160, 120)), (100_000, (160, 120)), (5_000, (1024, 768))):
        write_folders(root := folder / str(count), count, size)
        index, decode, copies, reopen, memory = in_new_process(time_ours, root, folder / "cache")
        plain = in_new_process(time_image_folder, root)
        work = f"{count:,} at {size[0]}×{size[1]}"
        decoding = f"{decode:.1f} ({plain / decode:.1f}×)"
        yield (
            work,
            f"{index:.1f}",
            f"{reopen:.2f}",
            decoding,
            f"{plain:.1f}",
            f"{copies:.1f}",
            memory,
        )
