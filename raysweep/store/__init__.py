"""Results in a folder or on S3: small files, each of which appears whole or not at all."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from raysweep.errors import InputError, StoreError, unknown
from raysweep.files import DEFAULT_STORE, open_files
from raysweep.store.records import Entry, StageRecord, SweepRecord, TrialRecord

FORMAT = 1
CHECKPOINT_SLOTS = (0, 1)


class Store:
    def __init__(self, location: str | Path | None = None) -> None:
        self.files = open_files(location or os.environ.get("RAYSWEEP_STORE") or DEFAULT_STORE)

    def __str__(self) -> str:
        return self.files.location

    @property
    def local(self) -> Path:
        """The folder for locks and MLflow's database: the store itself, unless that is a bucket."""
        return self.files.local

    def prepare(self) -> None:
        """Create the store, and find out now if it cannot be written."""
        try:
            with self.probe():
                self.local.mkdir(parents=True, exist_ok=True)
        except StoreError as error:
            raise InputError(str(error)) from None

    @contextmanager
    def probe(self) -> Iterator[str]:
        """The name of a file that exists for now, by which a node can tell that it shares this."""
        self._write(name := f"sweeps/.{uuid.uuid4().hex}.partial", b"probe")
        try:
            yield name
        finally:
            self.files.delete(name)

    def stage(self, stage_id: str) -> StageRecord | None:
        fields = self._load(f"stages/{stage_id}.json")
        return StageRecord(**fields) if fields else None

    def weights(self, stage_id: str) -> bytes:
        if (content := self._read(f"stages/{stage_id}.safetensors")) is None:
            raise InputError(f"The weights of stage {stage_id} are no longer in {self}.")
        return content

    def save_stage(self, stage_id: str, record: StageRecord, weights: bytes) -> None:
        # The record goes last, since its presence is what marks the stage as done.
        self._write(f"stages/{stage_id}.safetensors", weights)
        self._save(f"stages/{stage_id}.json", record)
        self.delete_checkpoints(stage_id)

    def digests(self, fingerprint: str) -> bytes:
        """The content hashes of an image set that some stage has trained on."""
        return self._read(f"images/{fingerprint}") or b""

    def save_digests(self, fingerprint: str, digests: bytes) -> None:
        with self._reporting("write to"):
            if not self.files.has(name := f"images/{fingerprint}"):
                self.files.write(name, digests)

    def delete_stage(self, stage_id: str) -> None:
        """Trials keep their results. Whatever needs these weights again will train them again."""
        for suffix in ("json", "safetensors"):
            self.files.delete(f"stages/{stage_id}.{suffix}")

    def weight_sizes(self) -> dict[str, int]:
        parts = ((file.name.partition("."), file.size) for file in self.files.list("stages"))
        return {stage: size for (stage, _, suffix), size in parts if suffix == "safetensors"}

    def checkpoints(self, stage_id: str) -> list[bytes]:
        found = (self._read(f"checkpoints/{stage_id}.{slot}") for slot in CHECKPOINT_SLOTS)
        return [content for content in found if content]

    def save_checkpoint(self, stage_id: str, number: int, content: bytes) -> None:
        """Successive numbers take turns in two files, so the one before always survives."""
        self._write(f"checkpoints/{stage_id}.{number % len(CHECKPOINT_SLOTS)}", content)

    def delete_checkpoints(self, stage_id: str) -> None:
        for slot in CHECKPOINT_SLOTS:
            self.files.delete(f"checkpoints/{stage_id}.{slot}")

    def result(self, trial_id: str) -> TrialRecord | None:
        """The trial's record, if it has finished."""
        fields = self._load(f"trials/{trial_id}.json")
        return TrialRecord(**fields) if fields else None

    def trial(self, trial_id: str) -> TrialRecord | None:
        """The trial's result, or else its latest attempt."""
        fields = self._load(f"trials/{trial_id}.json") or self._load(f"attempts/{trial_id}.json")
        return TrialRecord(**fields) if fields else None

    def save_trial(self, record: TrialRecord) -> None:
        # Attempts live apart, so one sweep's pruning never overwrites another's result.
        if record.status == "finished":
            self._save(f"trials/{record.id}.json", record)
            self.files.delete(f"attempts/{record.id}.json")
        else:
            self._save(f"attempts/{record.id}.json", record)

    def delete_superseded(self) -> None:
        """What a process leaves if it dies just after publishing a stage or a trial."""
        for draft, final in (("checkpoints", "stages"), ("attempts", "trials")):
            published = {file.name for file in self.files.list(final)}
            for file in self.files.list(draft):
                if f"{file.name.partition('.')[0]}.json" in published:
                    self.files.delete(f"{draft}/{file.name}")

    def sweep_times(self) -> dict[str, float]:
        """When each sweep last changed, the latest first."""
        with self._reporting("read"):
            files = sorted(self.files.list("sweeps"), key=lambda file: -file.changed)
        return {unquote(f.name[:-5]): f.changed for f in files if f.name.endswith(".json")}

    def sweep_names(self) -> list[str]:
        return list(self.sweep_times())

    def sweep(self, name: str | None = None) -> SweepRecord:
        """The named sweep, or the latest."""
        if name is None and not (name := next(iter(self.sweep_names()), None)):
            raise InputError(f"There are no sweeps in {self}. Run one, or pass --store.")
        if not (fields := self._load(f"sweeps/{quote(name, safe='')}.json")):
            raise unknown(f"sweep in {self},", name, self.sweep_names())
        for key in ("entries", "shelved"):
            fields[key] = [Entry(**entry) for entry in fields[key]]
        return SweepRecord(**fields)

    def save_sweep(self, record: SweepRecord) -> None:
        self._save(f"sweeps/{quote(record.name, safe='')}.json", record)

    def _load(self, name: str) -> dict[str, Any] | None:
        if (content := self._read(name)) is None:
            return None
        try:
            fields = json.loads(content)
        except ValueError:
            raise InputError(f"{self}/{name} is damaged. Delete it and run again.") from None
        if fields.pop("format") > FORMAT:
            raise InputError(f"{self}/{name} is from a later raysweep. Upgrade to read it.")
        return fields

    def _save(self, name: str, record: object) -> None:
        self._write(name, json.dumps({"format": FORMAT, **vars(record)}, default=vars).encode())

    def _read(self, name: str) -> bytes | None:
        with self._reporting("read"):
            return self.files.read(name)

    def _write(self, name: str, content: bytes) -> None:
        with self._reporting("write to"):
            self.files.write(name, content)

    @contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot {action} the store {self}: {error.strerror or error}"
            ) from None
