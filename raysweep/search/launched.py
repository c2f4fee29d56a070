"""Clusters that `ray up` has launched from a file. Finding none makes no cloud call."""

import json
import logging
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from os import environ
from pathlib import Path
from typing import Any

import yaml

from raysweep.errors import InputError
from raysweep.files import cache_folder, is_uri
from raysweep.hashing import digest
from raysweep.ports import comes_to_listen, free_port
from raysweep.store import Store

DASHBOARD_PORT = 8265


def ray_folder() -> Path:
    return Path(environ.get("RAY_TMPDIR") or environ.get("TMPDIR") or "/tmp") / "ray"


def head_config() -> dict[str, Any]:
    """The cluster's configuration if this machine is a head that `ray up` set up, or else {}."""
    file = Path.home() / "ray_bootstrap_config.yaml"
    return yaml.safe_load(file.read_bytes()) if file.exists() else {}


def head_places() -> dict[str, str]:
    """On the head of one of our clusters, its store and data root."""
    return head_config().get("provider", {}).get("raysweep", {})


def is_running_head() -> bool:
    return bool(head_places()) and (ray_folder() / "ray_current_cluster").exists()


@dataclass
class Cluster:
    file: Path
    config: dict[str, Any]

    @classmethod
    def read(cls, file: Path) -> "Cluster":
        try:
            config = yaml.safe_load(file.read_bytes())
            config["cluster_name"], config["provider"]["raysweep"]["store"]
        except (OSError, yaml.YAMLError) as error:
            raise InputError(f"Cannot read {file}: {error}") from None
        except (KeyError, TypeError):
            raise InputError(f"{file} needs cluster_name and provider.raysweep.store.") from None
        return cls(file, config)

    @classmethod
    def launched_from_here(cls) -> list["Cluster"]:
        """Those in this folder's files that `ray up` has been run on. They may be down by now."""
        files = [f for f in sorted(Path().glob("cluster*.yaml")) if b"raysweep:" in f.read_bytes()]
        return [cluster for cluster in map(cls.read, files) if cluster._was_launched()]

    @property
    def name(self) -> str:
        return self.config["cluster_name"]

    @property
    def places(self) -> dict[str, str]:
        return self.config["provider"]["raysweep"]

    @cached_property
    def head(self) -> str | None:
        """The head's address, or None if the cluster is down. This asks the provider."""
        from ray.autoscaler._private.providers import _get_node_provider

        provider = self.config["provider"]
        logging.getLogger("ray.autoscaler").setLevel(logging.ERROR)
        try:
            with redirect_stdout(StringIO()):
                nodes = _get_node_provider(provider, self.name, use_cache=False)
                if not (heads := nodes.non_terminated_nodes({"ray-node-type": "head"})):
                    return None
                address = (
                    nodes.internal_ip if provider.get("use_internal_ips") else nodes.external_ip
                )
                return address(heads[0])
        except Exception as error:  # each provider raises its own kinds
            raise InputError(
                f"Cannot tell whether the cluster in {self.file} is up ({type(error).__name__}: "
                f"{error}).\nTo run on this machine, pass --address local."
            ) from None

    @contextmanager
    def dashboard(self) -> Iterator[str]:
        """The dashboard's address through an SSH tunnel."""
        self._local.mkdir(parents=True, exist_ok=True)
        port = free_port()
        forward = f"127.0.0.1:{port}:127.0.0.1:{DASHBOARD_PORT}"
        command = [
            *self._ssh(),
            "-N",
            "-L",
            forward,
            f"{self.config['auth']['ssh_user']}@{self.head}",
        ]
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as tunnel:
            try:
                if not comes_to_listen(tunnel, port):
                    raise ConnectionError(tunnel.communicate()[1].strip())
                yield f"http://127.0.0.1:{port}"
            finally:
                tunnel.terminate()

    def store(self) -> Store:
        """The cluster's store, or a copy of it if it is a folder that only the cluster has."""
        location = self.places["store"]
        if is_uri(location) or (Path(location).is_absolute() and Path(location).is_dir()):
            return Store(location)
        head = self.config["provider"].get("head_ip") or self.head
        source = f"{self.config['auth']['ssh_user']}@{head}:{location}/"
        skipped = (f"--exclude={name}" for name in ("checkpoints", "mlflow.*", "artifacts", ".*"))
        self._local.mkdir(parents=True, exist_ok=True)
        command = ["rsync", "-a", "--delete", "-e", shlex.join(self._ssh()), *skipped]
        # If the head is off, the last copy will do.
        subprocess.run([*command, source, str(self._local / "store")], check=False)
        return Store(self._local / "store")

    @property
    def _local(self) -> Path:
        """Its presence also says that the cluster was used, once Ray's own traces are gone."""
        return cache_folder() / "clusters" / digest(self.name, self.places["store"])

    def _was_launched(self) -> bool:
        if self._local.exists() or (ray_folder() / f"cluster-{self.name}.state").exists():
            return True
        # On AWS `ray up` saves a key of this name. With any provider it caches the configuration.
        key = self.config["provider"].get("key_pair", {}).get("key_name")
        return bool(key and any(Path.home().glob(f".ssh/{key}*.pem"))) or any(
            json.dumps({"cluster_name": self.name})[1:-1] in cached.read_text()
            for cached in Path(tempfile.gettempdir()).glob("ray-config-*")
            if cached.stat().st_uid == Path.home().stat().st_uid
        )

    def _ssh(self) -> list[str]:
        auth = self.config["auth"]
        if "ssh_private_key" not in auth and self.config["provider"]["type"] != "local":
            from ray.autoscaler.sdk import bootstrap_config

            with redirect_stdout(StringIO()):
                auth = bootstrap_config(self.config)["auth"]
        options = {
            "BatchMode": "yes",
            "ConnectTimeout": 10,
            "ServerAliveInterval": 15,
            "ExitOnForwardFailure": "yes",
            "LogLevel": "ERROR",
            # Cloud machines are new each time, so their keys cannot be known. Ray does the same.
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": "/dev/null",
            "IdentityFile": auth.get("ssh_private_key"),
            "ProxyCommand": auth.get("ssh_proxy_command"),
        }
        return ["ssh", *(f"-o{name}={value}" for name, value in options.items() if value)]
