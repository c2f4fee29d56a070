"""The devices that a sweep can use, and the Ray that reaches them."""

import logging
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import joblib
import psutil
import ray
import torch
from ray._private import ray_constants

from raysweep.errors import InputError
from raysweep.usercode import users_modules

BYTES_PER_CPU_TRIAL = 2 << 30


@dataclass(frozen=True)
class Devices:
    """GPUs if there are any. Otherwise cores, since one trial on each is the fastest way."""

    cpus: int
    gpus: int
    memory: int

    @classmethod
    def here(cls) -> "Devices":
        return cls(joblib.cpu_count(), torch.cuda.device_count(), psutil.virtual_memory().total)

    @classmethod
    def of_cluster(cls) -> "Devices":
        resources = ray.cluster_resources()
        return cls(*(int(resources.get(name, 0)) for name in ("CPU", "GPU", "memory")))

    def __str__(self) -> str:
        count, kind = (self.gpus, "GPU") if self.gpus else (self.cpus, "CPU core")
        return f"{count} {kind}{'s' * (count != 1)}"

    def check(self, workers: int) -> None:
        if workers > (self.gpus or self.cpus):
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
        return {"CPU": self.cpus // (workers * slots)}


@contextmanager
def private_ray(devices: Devices) -> Iterator[None]:
    """A Ray of our own that listens on loopback, makes no outbound call and ends with the block."""
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # puts every listener on loopback, on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray would write one into the user's home
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    home = {"HOME": str(Path.home())}
    with (
        patch.dict(os.environ, environment),
        # Ray read the first of those variables when a sweep file imported it.
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        tempfile.TemporaryDirectory(prefix="raysweep-") as scratch,
    ):
        # Ray asks the cloud's metadata address who hosts it, unless its home holds this file.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        try:
            with patch.dict(os.environ, HOME=scratch):
                _init(
                    "local",
                    home,
                    num_cpus=devices.cpus,
                    num_gpus=devices.gpus,
                    include_dashboard=False,
                    object_store_memory=100 << 20,
                )
            yield
        finally:
            ray.shutdown()


@contextmanager
def existing_ray(address: str) -> Iterator[None]:
    try:
        _init(address, {})
    except ConnectionError as error:
        raise InputError(f"Cannot reach Ray at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def send_users_code(sweep_file: str) -> None:
    """Have classes and functions from the sweep's folder travel whole, not as import paths."""
    for module in users_modules(Path(sweep_file).parent) if sweep_file else ():
        if sys.modules.get(module.__name__) is module:
            ray.cloudpickle.register_pickle_by_value(module)


def _init(address: str, environment: Mapping[str, str], **options: object) -> None:
    ray.init(
        address,
        runtime_env={"env_vars": dict(environment)},
        logging_level=logging.ERROR,
        log_to_driver=False,
        **options,  # type: ignore[arg-type]
    )
