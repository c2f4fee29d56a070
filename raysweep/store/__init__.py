"""Results on disk: small files, each of which appears whole or not at all."""

import json
import os
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from raysweep.errors import InputError, unknown
from raysweep.store.records import Entry, StageRecord, SweepRecord, TrialRecord

FORMAT = 1


class Store:
    def __init__(self, location: str | Path | None = None) -> None:
        location = location or os.environ.get("RAYSWEEP_STORE") or "runs"
        if "://" in str(location):
            raise InputError(f"The store must be a folder, not {location}")
        self.root = Path(location).expanduser().resolve()

    def prepare(self) -> None:
        """Create the store, and find out now if it cannot be written."""
        try:
            self._write("sweeps/.writable", b"")
        except OSError as error:
            raise InputError(f"Cannot write to the store {self.root}: {error.strerror}.") from None

    def stage(self, stage_id: str) -> StageRecord | None:
        fields = self._load(f"stages/{stage_id}.json")
        return StageRecord(**fields) if fields else None

    def weights(self, stage_id: str) -> bytes:
        return (self.root / f"stages/{stage_id}.safetensors").read_bytes()

    def save_stage(self, stage_id: str, record: StageRecord, weights: bytes) -> None:
        # The record goes last, since its presence is what marks the stage as done.
        self._write(f"stages/{stage_id}.safetensors", weights)
        self._save(f"stages/{stage_id}.json", record)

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
        folder = "trials" if record.status == "finished" else "attempts"
        self._save(f"{folder}/{record.id}.json", record)

    def sweep_names(self) -> list[str]:
        """Most recently changed first."""
        files = sorted(self.root.glob("sweeps/*.json"), key=lambda file: -file.stat().st_mtime_ns)
        return [unquote(file.stem) for file in files]

    def sweep(self, name: str | None = None) -> SweepRecord:
        """The named sweep, or the latest."""
        if name is None and not (name := next(iter(self.sweep_names()), None)):
            raise InputError(f"There are no sweeps in {self.root}. Run one, or pass --store.")
        if not (fields := self._load(f"sweeps/{quote(name, safe='')}.json")):
            raise unknown(f"sweep in {self.root},", name, self.sweep_names())
        for key in ("entries", "shelved"):
            fields[key] = [Entry(**entry) for entry in fields[key]]
        return SweepRecord(**fields)

    def save_sweep(self, record: SweepRecord) -> None:
        self._save(f"sweeps/{quote(record.name, safe='')}.json", record)

    def _load(self, name: str) -> dict[str, Any] | None:
        try:
            fields = json.loads((self.root / name).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError:
            raise InputError(f"{self.root / name} is damaged. Delete it and run again.") from None
        if fields.pop("format") > FORMAT:
            raise InputError(f"{self.root / name} is from a later raysweep. Upgrade to read it.")
        return fields

    def _save(self, name: str, record: object) -> None:
        self._write(name, json.dumps({"format": FORMAT, **vars(record)}, default=vars).encode())

    def _write(self, name: str, content: bytes) -> None:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
