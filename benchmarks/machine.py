"""What the other tables were measured on."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks.common import DEVICE, ON_GPU
from raysweep.training.hardware import uses_bf16
from raysweep.world import World


def run(folder):
    about = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    processor = next(iter(re.findall(r"model name\s*: (.*)", about)), platform.processor())
    yield "Processor", "Cores", "GPU", "Native bf16", "Python", "torch"
    yield (
        processor,
        torch.get_num_threads(),
        World().hardware if ON_GPU else "none",
        "yes" if uses_bf16("auto", DEVICE) else "no",
        platform.python_version(),
        version("torch"),
    )
