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

import ray
from ray._private import ray_constants

from raysweep.environment import variables
from raysweep.errors import InputError
from raysweep.search.devices import Devices
from raysweep.usercode import users_modules


@contextmanager
def private_ray(devices: Devices, for_train: bool) -> Iterator[None]:
    """A Ray of our own that listens on loopback, makes no outbound call and ends with the block."""
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # puts every listener on loopback, on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    _keep_one_token()
    home = {"HOME": str(Path.home())}
    with (
        variables(**environment),
        _on_loopback(),
        tempfile.TemporaryDirectory(prefix="raysweep-") as scratch,
    ):
        # Ray asks the cloud's metadata address who hosts it, unless its home holds this file.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        try:
            with variables(HOME=scratch):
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


def _keep_one_token() -> None:
    """Ray reads its token once in a process. Without one, it writes one into the user's home."""
    if not (os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH")):
        own = Path.home() / ".ray/auth_token"
        os.environ["RAY_AUTH_TOKEN"] = (
            own.read_text().strip() if own.exists() else secrets.token_hex(32)
        )


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER on import, which the user's code has done."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


@contextmanager
def existing_ray(address: str) -> Iterator[None]:
    if ray.is_initialized():  # the user's own connection, which is theirs to close
        yield
        return
    try:
        _init(address, {})
    except ConnectionError as error:
        raise InputError(f"Cannot reach Ray at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def ray_address(given: str | None) -> str | None:
    """The Ray to train on: the one given, or that this process has joined. None for our own."""
    address = given or os.environ.get("RAY_ADDRESS")
    if str(address).startswith("http"):
        raise InputError("Only the command line can submit a sweep as a job. See --address.")
    return "auto" if ray.is_initialized() else None if address == "local" else address


def send_users_code(sweep_file: str) -> None:
    """Have classes and functions from the sweep's folder travel whole, not as import paths."""
    for module in users_modules(Path(sweep_file).parent if sweep_file else Path.cwd()):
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
    if signal.getsignal(signal.SIGTERM) != on_termination:  # Ray has put its own in place of ours
        signal.signal(signal.SIGTERM, on_termination)
    return context
