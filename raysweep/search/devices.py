"""The devices that a sweep can use, and how trials share them."""

from dataclasses import dataclass

import joblib
import psutil
import ray
import torch

from raysweep.errors import InputError
from raysweep.search.launched import head_config

BYTES_PER_CPU_TRIAL = 2 << 30


@dataclass(frozen=True)
class Devices:
    """GPUs if there are any. Otherwise cores, since one trial on each is the fastest way."""

    cpus: int
    gpus: int
    memory: int
    on_cluster: bool = False

    @classmethod
    def here(cls) -> "Devices":
        return cls(joblib.cpu_count(), torch.cuda.device_count(), psutil.virtual_memory().total)

    @classmethod
    def of_cluster(cls, scaled_up: bool = True) -> "Devices":
        """What the connected cluster has or, if it autoscales, the most that it can have."""
        totals = ray.cluster_resources()
        config = head_config() if scaled_up else {}
        for kind in config.get("available_node_types", {}).values():
            count = min(kind.get("max_workers", 0), config.get("max_workers", 0))
            for name, amount in kind.get("resources", {}).items():
                totals[name] = max(totals.get(name, 0), count * amount)
        cpus, gpus = (int(totals.get(name, 0)) for name in ("CPU", "GPU"))
        return cls(cpus, gpus, cpus * BYTES_PER_CPU_TRIAL, on_cluster=True)

    def __str__(self) -> str:
        return self.describe(self.count)

    @property
    def count(self) -> int:
        return self.gpus or self.cpus

    def describe(self, count: int) -> str:
        return f"{count} {'GPU' if self.gpus else 'CPU core'}{'s' * (count != 1)}"

    def check(self, workers: int) -> None:
        if workers > self.count:
            raise InputError(
                f"A trial needs {workers} workers, one device each, but has only {self}."
            )

    def slots(self, workers: int, trials: int) -> int:
        """How many of `trials` trials run at once."""
        devices = self.gpus or min(self.cpus, self.memory // BYTES_PER_CPU_TRIAL)
        return max(1, min(trials, devices // workers))

    def per_worker(self, workers: int, slots: int) -> dict[str, float]:
        if self.gpus:
            return {"GPU": 1, "CPU": min(1, self.cpus // self.gpus)}
        # A cluster's cores are on several machines, so a larger share might fit on none.
        return {"CPU": 1 if self.on_cluster else self.cpus // (workers * slots)}
