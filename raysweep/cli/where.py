"""Where a command runs, and where its results are."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from raysweep.cli.options import sweep_name
from raysweep.console import stderr
from raysweep.errors import InputError, StoreError, redact
from raysweep.files import is_uri
from raysweep.search.launched import Cluster, head_places, is_running_head
from raysweep.store import Store
from raysweep.store.records import SweepRecord
from raysweep.store.runs import addresses, family, find_run

if TYPE_CHECKING:
    from raysweep.search.jobs import Jobs


@dataclass(frozen=True)
class Where:
    """This machine, a Ray that this process can join, or one that takes the command as a job."""

    address: str | None = None
    cluster: Cluster | None = None

    @classmethod
    def choose(cls, address: str | None, file: Path | None, look_around: bool) -> "Where":
        if file:
            if not (cluster := Cluster.read(file)).head:
                raise InputError(f"The cluster in {file} is not up. Start it with: ray up {file}")
            return cls(cluster=cluster)
        if address or not look_around:
            return cls(None if address == "local" else address)
        if is_running_head():
            return cls("auto")
        up = [cluster for cluster in Cluster.launched_from_here() if cluster.head]
        if len(up) > 1:
            raise InputError(f"{up[0].file} and {up[1].file} are both up. Choose with --cluster.")
        return cls(cluster=up[0] if up else None)

    def __str__(self) -> str:
        if self.cluster:
            return (
                f"the cluster {self.cluster.name} ({self.cluster.file}, head {self.cluster.head})"
            )
        if self.address == "auto":
            return "this machine's cluster"
        return f"the Ray at {redact(self.address)}" if self.address else "this machine"

    @property
    def takes_jobs(self) -> bool:
        return bool(self.cluster) or str(self.address).startswith("http")

    def places(self, store: str | None, data_root: str | None) -> tuple[str | None, str | None]:
        """The store and the data root: those given, or else the cluster's."""
        for place in (store, data_root) if self.takes_jobs else ():
            if place and not (is_uri(place) or place.startswith(("/", "~"))):
                raise InputError(
                    f"A job would look for {place} in its own temporary folder. "
                    "Give a URI, or a full path that every node has."
                )
        own = head_places() if self.address else {}
        return store or own.get("store"), data_root or own.get("data")

    def submit(self, name: str, arguments: Sequence[str], sweep_file: Path | None) -> None:
        if not self.cluster and "--store" not in arguments:
            raise InputError("A job's own folder is temporary. Pass a --store that every node has.")
        stderr.print(f"Ctrl-C or a closed lid only detaches. To end it: raysweep stop {name}")
        try:
            with self.jobs() as jobs:
                code = jobs.run(name, [*arguments, "--address", "auto"], sweep_file)
        except KeyboardInterrupt:
            stderr.print("Detached. It goes on there, and the same command reattaches.")
            code = 130
        raise typer.Exit(code)

    @contextmanager
    def jobs(self) -> Iterator["Jobs"]:
        from raysweep.search.jobs import UNREACHABLE, Jobs

        os.environ.pop("RAY_ADDRESS", None)  # Ray would prefer it to the address that we give
        logging.disable(logging.INFO)
        try:
            if self.cluster:
                with self.cluster.dashboard() as dashboard:
                    yield Jobs(dashboard)
            else:
                yield Jobs(str(self.address))
        except UNREACHABLE as error:
            raise InputError(
                f"Cannot reach {self}: {str(error).splitlines()[0][:200]}\nWhatever runs there "
                "goes on, and the same command reattaches. To run here, pass --address local."
            ) from None


def named_run(store: Store, what: str | None, demo: bool) -> SweepRecord:
    """The run that a name or a sweep file stands for. If there are several, it says which."""
    name = what and sweep_name(what, demo)
    run = find_run(store, name, str(Path(what).resolve()) if what else "")
    if name and (address := addresses(store)[run.name]) != name and name == family(name):
        stderr.print(f"This is {address}. `raysweep list` shows the other runs of {name}.")
    return run


def find_results(sweep: str | None, store: str | None, file: Path | None) -> Store:
    """The store that is asked for, or else the one where `sweep`, or any sweep, changed last."""
    if store or file:
        return Store(store) if store else Cluster.read(file).store()  # type: ignore[arg-type]
    stores = [Store(), *([Store(head_places()["store"])] if head_places() else [])]
    stores += [cluster.store() for cluster in Cluster.launched_from_here()]

    def last_change(store: Store) -> float:
        try:
            times = store.sweep_times()
        except (InputError, StoreError) as error:
            stderr.print(f"{error}\nLeaving it out.", style="yellow")
            return -1
        own = (time for run, time in times.items() if not sweep or family(run) == family(sweep))
        return max(own, default=0)

    return max(stores, key=last_change) if len(stores) > 1 else stores[0]
