"""Starting a private Ray, or joining one that runs."""

import logging
import os
import secrets
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants

from raysweep.errors import InputError
from raysweep.search.devices import Devices
from raysweep.usercode import users_modules


@contextmanager
def private_ray(devices: Devices, for_train: bool) -> Iterator[None]:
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
                session = _init(
                    "local",
                    home,
                    num_cpus=devices.cpus,
                    num_gpus=devices.gpus,
                    include_dashboard=for_train,  # Train asks it which devices a lost run held
                    dashboard_port=0,
                    object_store_memory=100 << 20,
                )
            yield
        finally:
            ray.shutdown()
        # After an error its logs stay.
        shutil.rmtree(session.address_info["session_dir"], ignore_errors=True)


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


def _init(address: str, environment: Mapping[str, str], **options: Any) -> Any:
    on_termination = signal.getsignal(signal.SIGTERM)
    context = ray.init(
        address,
        runtime_env={"env_vars": dict(environment)},
        logging_level=logging.ERROR,
        log_to_driver=False,
        **options,
    )
    signal.signal(signal.SIGTERM, on_termination)  # Ray has put its own in place of ours
    return context
