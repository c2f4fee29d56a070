"""Checking a cluster's machines before anything trains on them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysweep.console import stderr
from raysweep.data.library import Library
from raysweep.errors import InputError, StoreError
from raysweep.search.connection import existing_ray
from raysweep.search.devices import Devices
from raysweep.search.job import Job
from raysweep.search.launched import head_config
from raysweep.store import Store
from raysweep.trial import Trial

SECONDS_TO_AWAIT_MACHINES = 300


@contextmanager
def joined_cluster(address: str) -> Iterator[Devices]:
    with existing_ray(address):
        _await_machines()
        yield Devices.of_cluster()


def _await_machines() -> None:
    """`ray up` returns before a lab's workers join, and their devices are unknown till then."""
    expected = 1 + len(head_config().get("provider", {}).get("worker_ips", []))
    deadline, reported = time.monotonic() + SECONDS_TO_AWAIT_MACHINES, 0
    while (missing := expected - len(_alive())) > 0:
        if time.monotonic() > deadline:
            stderr.print(f"Going on without {missing} of the cluster's {expected} machines.")
            return
        if missing != reported:
            stderr.print(f"Waiting for {missing} of the cluster's {expected} machines to join.")
        reported = missing
        time.sleep(1)


def check_machines(trials: Sequence[Trial], library: Library, store: Store) -> None:
    """Have each machine reach the store, and fetch and decode the data of `trials`."""
    distinct = {tuple(trial.record("waiting").fingerprints.values()): trial for trial in trials}
    jobs = [Job.next_of(trial, store) for trial in distinct.values()]
    nodes = [node for node in _alive() if node["Resources"].keys() & {"CPU", "GPU"}]
    with store.probe() as probe:
        checks = [
            _check.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            ).remote(jobs, library, store, probe)
            for node in nodes
        ]
        faults = zip(nodes, ray.get(checks), strict=True)
    if lines := [f"On {node['NodeManagerAddress']}: {fault}" for node, fault in faults if fault]:
        raise InputError("\n".join(lines))


def _alive() -> list[dict]:
    return [node for node in ray.nodes() if node["Alive"]]


@ray.remote(num_cpus=0)
def _check(jobs: Sequence[Job], library: Library, store: Store, probe: str) -> str:
    try:
        if not store.files.has(probe):
            return f"the store {store} is not shared with this machine. Use a shared folder or S3."
        store.prepare()
        for job in jobs:
            job.plan(library, store)
    except (InputError, StoreError, OSError) as error:
        return str(error)
    return ""
