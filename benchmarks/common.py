"""What every benchmark needs: images, a clock, and contenders that cannot disturb each other."""

import io
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from PIL import Image

from raysweep.data.pixels import Shards
from raysweep.data.splits import ImageSet
from raysweep.hashing import derive_seed
from raysweep.training.timing import synchronised_clock
from raysweep.world import best_device

DEVICE = best_device()
ON_GPU = DEVICE.type == "cuda"


def noise_images(path, count, side, classes=10, domains=1):
    """A cached set of random images. Their content has no effect on the time."""
    rng = np.random.default_rng(count)
    rows = np.arange(count)
    path.mkdir(exist_ok=True)
    shards = Shards(path, digests := rows.astype("u8") + 1, side, "crop")
    with shards.writing(count) as (file, written):
        rng.integers(256, size=(count, side, side, 3), dtype=np.uint8).tofile(file)
        written[:] = digests
    names = tuple(map(str, range(domains)))
    labels = rng.integers(classes, size=count)
    return ImageSet(shards.pixels(), rows, digests, labels, rows % domains, names)


def now():
    return synchronised_clock(DEVICE)


def in_new_process(function, *arguments):
    """raysweep tunes its process's allocator, which must not help the plain recipe."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call_and_leave, function, *arguments).result()


def _call_and_leave(function, *arguments):
    try:
        return function(*arguments)
    finally:  # the decoder's idle workers would keep the process for five minutes
        if loky := sys.modules.get("joblib.externals.loky"):
            loky.get_reusable_executor().shutdown()


def command_cost(folder, module, *arguments):
    """A whole command's seconds, start-up included, and its main process's most megabytes."""
    import psutil

    command, most = [sys.executable, "-m", module, *map(str, arguments)], 0
    with (log := folder / "command.log").open("w") as output:
        started = time.perf_counter()
        process = psutil.Popen(command, cwd=folder, stdout=output, stderr=output)
        while process.poll() is None:
            most = max(most, process.memory_info().rss)
            time.sleep(0.03)
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{log.read_text()[-5000:]}")
    return time.perf_counter() - started, most >> 20


def command_seconds(folder, module, *arguments):
    return command_cost(folder, module, *arguments)[0]


def as_options(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def write_noise(path, count, side, classes=10, **columns):
    """A Parquet file of small random JPEGs."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng, images = np.random.default_rng(derive_seed(path.parent.name, path.name)), []
    for _ in range(count):
        noise = Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8))
        noise.resize((side, side)).save(file := io.BytesIO(), "JPEG")
        images.append(file.getvalue())
    table = {"image": images, "label": np.arange(count) % classes}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table | {key: [v] * count for key, v in columns.items()}), path)
