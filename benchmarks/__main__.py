"""Times raysweep on whatever device is here, and prints the tables of docs/performance.md."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.common import DEVICE, ON_GPU
from raysweep.training.hardware import uses_bf16
from raysweep.world import World

USUAL = ["lorot", "pretext", "methods", "augmentation", "files", "commands"]
ON_REQUEST = ["full_trial"]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", default=USUAL, help=", ".join(USUAL + ON_REQUEST))
    parser.add_argument("--rounds", type=int, default=1 if ON_GPU else 3)
    arguments = parser.parse_args()
    if strangers := set(arguments.names).difference(USUAL, ON_REQUEST):
        parser.error(f"there is no benchmark {strangers.pop()}")
    threads = torch.get_num_threads()
    precision = "bf16" if uses_bf16("auto", DEVICE) else "no bf16"
    print(f"{World().hardware}, {threads} threads, {precision}, torch {torch.__version__}")
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            import_module(f"benchmarks.{name}").run(Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
