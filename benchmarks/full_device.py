"""A trial's cost on a GPU that each system fills as well as it can. It needs no Ray."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from benchmarks.common import DEVICE, ON_GPU, in_new_process, now
from benchmarks.epochs import SIZES, our_epochs, plain_loop, time_loop
from benchmarks.stock import StockLoop
from benchmarks.work import stage_of
from raysweep.training.packing import Pack, width_for
from raysweep.world import World

BATCHES = {"LoRot-I": 703, "PACS finetune": 35}  # in an epoch of the real data
EPOCHS = 2  # after one that warms up
PROCESSES = (2, 4)


def time_ours(stage, cuda_graph, pack):
    """Seconds for each trial's epoch, and how many trials shared the device."""
    changes = {"epochs": 1 + EPOCHS, "cuda_graph": cuda_graph, "pack": pack}
    stage = replace(stage, schedule=stage.schedule.changed(changes))
    pack, ends = Pack(DEVICE, width_for(stage, World())), []
    for seed in range(pack.width):
        pack.add(str(seed), our_epochs(replace(stage, seed=seed)))
    while pack:
        first, *_ = pack.turn_or_raise().values()
        if first and first.metrics:
            ends.append(now())
    return (ends[-1] - ends[0]) / EPOCHS / pack.width, pack.width


def expert_process(stage, compiled, barrier):
    loop = StockLoop(stage, expert=True, compiled=compiled)
    for epoch in range(1 + EPOCHS):
        loop.train_epoch()
        loop.validate()
        if epoch == 0:
            barrier.wait()
            started = time.perf_counter()
    return now() - started


def time_expert(stage, compiled, count):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        barrier = manager.Barrier(count, timeout=600)
        runs = [pool.submit(expert_process, stage, compiled, barrier) for _ in range(count)]
        return max(run.result() for run in runs) / EPOCHS / count


def run(folder):
    if not ON_GPU:
        print("Skipped. It needs a GPU.")
        return
    yield "Work", "System", "At once", "Seconds for each trial's epoch"
    for work, batches in BATCHES.items():
        stage = stage_of(work, folder, batches, **SIZES[work][1])
        for name, options in {
            "raysweep, by default": (False, 1),
            "with `cuda_graph`": (True, 1),
            "with `pack=auto` too": (True, "auto"),
        }.items():
            seconds, width = in_new_process(time_ours, stage, *options)
            yield work, name, width, f"{seconds:.3f}"
        yield work, "plain", 1, f"{in_new_process(time_loop, *plain_loop(stage)):.3f}"
        for name in ("expert", "expert, compiled"):
            seconds, count = min((time_expert(stage, name != "expert", n), n) for n in PROCESSES)
            yield work, name, count, f"{seconds:.3f}"
