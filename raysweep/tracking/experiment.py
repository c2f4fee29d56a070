"""One MLflow experiment, with a run for each trial."""

import re
import time
from collections import Counter
from dataclasses import dataclass, field

from filelock import FileLock
from mlflow.entities import Metric, Param, RunTag

from raysweep.leaderboard import short
from raysweep.store import Store
from raysweep.tracking import connect
from raysweep.tracking.mirror import Snapshot

LONGEST_VALUE = 6000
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
            self.id = self._find_or_create(store, name)
        self.runs: dict[str, Run] = {}
        token = None
        while True:
            page = self.client.search_runs([self.id], max_results=5000, page_token=token)
            for run in page:
                info, tags = run.info, run.data.tags
                if key := tags.get("trial") or tags.get("summary"):
                    known = bool(run.data.params), run.data.metrics
                    self.runs[key] = Run(info.run_id, info.start_time, tags, *known)
            if not (token := page.token):
                break

    def has(self, trial: str, status: str) -> bool:
        """Whether the trial's run is complete for that ending."""
        return trial in self.runs and self.runs[trial].status == status != "running"

    def write(self, snapshot: Snapshot) -> None:
        record = snapshot.record
        tags = _tags(snapshot)
        if record.id not in self.runs:
            self._create(record.id, snapshot.name, tags | {"status": "running"})
        run = self.runs[record.id]
        if self.has(record.id, record.status):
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
        if run.status != record.status:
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
        for key, text in texts.items():
            if len(text) > LONGEST_VALUE:
                file = f"params/{safe_name(key)}.txt"
                self.client.log_text(run.id, text, file)
                mark = f"… [shortened: see {file}]"
                text = text[: LONGEST_VALUE - len(mark)] + mark
            params.append(Param(safe_name(key), text))
        self.client.log_batch(run.id, params=params)
        run.described = True

    def _find_or_create(self, store: Store, name: str) -> str:
        if found := self.client.get_experiment_by_name(name):
            if found.lifecycle_stage == "deleted":
                self.client.restore_experiment(found.experiment_id)
            return found.experiment_id
        # A server keeps artifacts itself; a bare database would put them in the working folder.
        served = self.client.tracking_uri.startswith(("http", "databricks"))
        artifacts = None if served else (store.local / "artifacts").as_uri()
        kind = {"mlflow.experimentKind": "custom_model_development"}
        return self.client.create_experiment(name, artifacts, kind)


def _tags(snapshot: Snapshot) -> dict[str, str]:
    record = snapshot.record
    tags = {
        **snapshot.tags,
        **{f"version.{name}": value for name, value in record.provenance.items()},
        **{f"data.{name}": value for name, value in record.fingerprints.items()},
        "trial": record.id,
        "notes": "\n".join(record.notes),
        "error": record.error,
        "status": record.status,
    }
    return {safe_name(key): text[:LONGEST_VALUE] for key, text in tags.items()}


def safe_name(name: str) -> str:
    """`name` with what MLflow refuses spelt out, so that different names stay different."""
    refused = r"[^\w./ -]|(?<![^/])[./]|/$"
    return re.sub(refused, lambda match: f"_x{ord(match[0]):02x}_", name)[:250]
