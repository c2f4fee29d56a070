"""One MLflow experiment, with a run for each trial."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment as Found
from mlflow.entities import Metric, Param, RunTag

from raysweep.hashing import digest
from raysweep.leaderboard import short
from raysweep.store import Store
from raysweep.tracking import connect, has_own_database
from raysweep.tracking.database import artifacts_uri
from raysweep.tracking.mirror import Snapshot

LONGEST_NAME, LONGEST_VALUE = 250, 6000
OWNER = "raysweep.store"
PARENT = "mlflow.parentRunId"
ENDINGS = {"finished": "FINISHED", "pruned": "KILLED", "killed": "KILLED"}


@dataclass
class Run:
    id: str
    started: int
    tags: dict[str, str]
    described: bool = False
    figures: dict[str, float] = field(default_factory=dict)  # the latest, of a summary
    points: Counter[str] = field(default_factory=Counter)  # already logged, for each curve

    @property
    def status(self) -> str:
        return self.tags.get("status", "")


class Experiment:
    """Writing is idempotent, so anything that an outage interrupts can simply be written again."""

    def __init__(self, store: Store, name: str) -> None:
        self.client = connect(store)
        with FileLock(store.local / "mlflow.lock"):
            self.id = _find_or_create(self.client, store, name)
        self.runs: dict[str, Run] = {}
        for run in _runs(self.client, self.id):
            info, tags = run.info, run.data.tags
            if key := tags.get("trial") or tags.get("summary"):
                known = bool(run.data.params), run.data.metrics
                self.runs[key] = Run(info.run_id, info.start_time, tags, *known)

    def has(self, trial: str, status: str) -> bool:
        """Whether the trial's run is complete for that ending."""
        return trial in self.runs and self.runs[trial].status == status != "running"

    def write(self, snapshot: Snapshot) -> None:
        record = snapshot.record
        tags = _tags(snapshot)
        if record.id not in self.runs:
            self._create(record.id, snapshot.name, tags | {"status": "running"})
        run = self.runs[record.id]
        # A trial whose weights were lost finishes a second time, perhaps with other figures.
        if self.has(record.id, record.status) and run.tags.get("weights", "") == record.checksum:
            return
        if run.status != "running":
            run.points.clear()
        if not run.described:
            self._describe(run, snapshot)

        # A point's time is derived from its step, since MLflow drops only exact repeats.
        metrics = [
            Metric(safe_name(name), value, run.started + step, step)
            for name, curve in record.curves.items()
            for step, value in enumerate(curve[run.points[name] :], run.points[name] + 1)
        ]
        last = max(map(len, record.curves.values()), default=0)
        now = max(int(time.time() * 1000), run.started + last + 1)
        metrics += [
            Metric(safe_name(name), value, now, last) for name, value in record.metrics.items()
        ]
        if metrics:
            self.client.log_batch(run.id, metrics)
        run.points = Counter({name: len(curve) for name, curve in record.curves.items()})
        if run.status != record.status or record.status == "finished":
            if record.status == "running":
                self.client.update_run(run.id, "RUNNING")
            else:
                self.client.set_terminated(run.id, ENDINGS.get(record.status, "FAILED"))
            self.tag(run, tags)

    def summary_run(self, key: str, name: str) -> Run:
        """A run that stands for several trials."""
        if key not in self.runs:
            self.client.set_terminated(self._create(key, name, {"summary": key}).id)
        return self.runs[key]

    def tag(self, run: Run, tags: dict[str, str]) -> None:
        """Only what has changed is sent, since MLflow writes tags one by one."""
        if changed := [
            RunTag(key, text) for key, text in tags.items() if run.tags.get(key) != text
        ]:
            self.client.log_batch(run.id, tags=changed)
            run.tags |= tags

    def nest(self, key: str, parent: str) -> None:
        if parent:
            self.tag(self.runs[key], {PARENT: parent})
        elif PARENT in (run := self.runs[key]).tags:
            self.client.delete_tag(run.id, PARENT)
            del run.tags[PARENT]

    def mark_dead_runs(self) -> None:
        """Close the runs that a killed driver left open."""
        for run in self.runs.values():
            if run.status == "running":
                self.client.set_terminated(run.id, "KILLED")
                self.tag(run, {"status": "killed"})

    def _create(self, key: str, name: str, tags: dict[str, str]) -> Run:
        name = safe_text(name, LONGEST_NAME)
        info = self.client.create_run(self.id, tags=tags, run_name=name).info
        self.runs[key] = Run(info.run_id, info.start_time, tags)
        return self.runs[key]

    def _describe(self, run: Run, snapshot: Snapshot) -> None:
        record = snapshot.record
        texts = {
            key: short(value) if value is None else str(value)
            for key, value in record.config.items()
        }
        texts["classes"] = ", ".join(record.classes)
        params = []
        for key, whole in texts.items():
            text = safe_text(whole, longest=None)
            if len(text) > LONGEST_VALUE:
                file = f"params/{safe_name(key)}.txt"
                self.client.log_text(run.id, text, file)
                mark = f"… [shortened: see {file}]"
                text = text[: LONGEST_VALUE - len(mark)] + mark
            params.append(Param(safe_name(key), text))
        self.client.log_batch(run.id, params=params)
        run.described = True

    def delete(self, key: str) -> None:
        self.client.delete_run(self.runs[key].id)
        del self.runs[key]


def find_experiment(client: MlflowClient, store: Store, name: str) -> Found | None:
    """The store's own. On a shared server, another store may have taken the name first."""
    for candidate in _names(client, store, name):
        found = client.get_experiment_by_name(candidate)
        if found and (has_own_database() or _is_ours(client, found, store)):
            return found
    return None


def _find_or_create(client: MlflowClient, store: Store, name: str) -> str:
    if found := find_experiment(client, store, name):
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        return found.experiment_id
    plain, marked = _names(client, store, name)
    # A server keeps artifacts itself; a bare database would put them in the working folder.
    served = client.tracking_uri.startswith(("http", "databricks"))
    return client.create_experiment(
        marked if client.get_experiment_by_name(plain) else plain,
        None if served else artifacts_uri(store.local),
        {"mlflow.experimentKind": "custom_model_development", OWNER: store.identity()},
    )


def _names(client: MlflowClient, store: Store, name: str) -> tuple[str, str]:
    name = safe_text(name, LONGEST_NAME - 20)
    if client.tracking_uri.startswith("databricks"):  # its experiments are files in a workspace
        name = f"/Shared/{name}"
    return name, f"{name} ({store.identity()})"


def _is_ours(client: MlflowClient, experiment: Found, store: Store) -> bool:
    """One without an owner becomes ours, unless it has trials that this store does not."""
    if OWNER in experiment.tags:
        return experiment.tags[OWNER] == store.identity()
    trials = {run.data.tags.get("trial") for run in _runs(client, experiment.experiment_id)}
    if experiment.lifecycle_stage == "deleted" or not all(map(store.trial, filter(None, trials))):
        return False
    client.set_experiment_tag(experiment.experiment_id, OWNER, store.identity())
    return True


def _runs(client: MlflowClient, experiment_id: str) -> Iterator[Any]:
    token = None
    while True:
        yield from (page := client.search_runs([experiment_id], max_results=5000, page_token=token))
        if not (token := page.token):
            return


def _tags(snapshot: Snapshot) -> dict[str, str]:
    record = snapshot.record
    tags = {
        **snapshot.tags,
        **{f"version.{name}": value for name, value in record.provenance.items()},
        **{f"data.{name}": value for name, value in record.fingerprints.items()},
        "trial": record.id,
        "weights": record.checksum,
        "notes": "\n".join(record.notes),
        "error": record.error,
        "status": record.status,
    }
    return {safe_name(key): safe_text(text) for key, text in tags.items()}


def safe_name(name: str) -> str:
    """`name` with what MLflow refuses spelt out, so that different names stay different."""
    refused = r"[^\w./ -]|(?<![^/])[./]|/$"
    spelt = re.sub(refused, lambda match: f"_x{ord(match[0]):02x}_", name)
    return spelt if len(spelt) <= LONGEST_NAME else spelt[: LONGEST_NAME - 12] + digest(name)


def safe_text(text: str, longest: int | None = LONGEST_VALUE) -> str:
    """As databases take it. A file name that is not UTF-8 shows its odd bytes as escapes."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "")[:longest]
