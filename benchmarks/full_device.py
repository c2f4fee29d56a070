"""A trial's cost on a GPU that each system fills as well as it can. It needs no Ray."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from benchmarks.common import ON_GPU, in_new_process, now
from benchmarks.epochs import SIZES, our_epochs, plain_loop, time_loop
from benchmarks.stock import StockLoop
from benchmarks.work import stage_of

BATCHES = {"LoRot-I": 703, "PACS finetune": 35}  # in an epoch of the real data
EPOCHS = 2  # after one that warms up
PROCESSES = (2, 4)


def our_process(stage, cuda_graph, barrier):
    for report in our_epochs(stage, epochs=1 + EPOCHS, cuda_graph=cuda_graph):
        if report.metrics and report.epochs_done == 1:
            barrier.wait()
            started = now()
    return now() - started


def expert_process(stage, compiled, barrier):
    loop = StockLoop(stage, expert=True, compiled=compiled)
    for epoch in range(1 + EPOCHS):
        loop.train_epoch()
        loop.validate()
        if epoch == 0:
            barrier.wait()
            started = now()
    return now() - started


def seconds_each(process, stage, option, count):
    """For one trial's epoch, with `count` processes sharing the GPU as Ray would have them."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        barrier = manager.Barrier(count, timeout=600)
        runs = [pool.submit(process, stage, option, barrier) for _ in range(count)]
        return max(run.result() for run in runs) / EPOCHS / count


SYSTEMS = {
    "raysweep, by default": (our_process, False, [1]),
    "with `cuda_graph`": (our_process, True, [1]),
    "with `pack` too": (our_process, True, PROCESSES),
    "expert": (expert_process, False, PROCESSES),
    "expert, compiled": (expert_process, True, PROCESSES),
}


def run(folder):
    if not ON_GPU:
        print("Skipped. It needs a GPU.")
        return
    yield "Work", "System", "At once", "Seconds for each trial's epoch"
    for work, batches in BATCHES.items():
        stage = stage_of(work, folder, batches, **SIZES[work][1])
        yield work, "plain", 1, f"{in_new_process(time_loop, *plain_loop(stage)):.3f}"
        for name, (process, option, counts) in SYSTEMS.items():
            seconds, count = min((seconds_each(process, stage, option, n), n) for n in counts)
            yield work, name, count, f"{seconds:.3f}"
