"""Results in a folder or on S3: small files, each of which appears whole or not at all."""

import json
import os
import shlex
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from raysweep.errors import InputError, MissingWeights, StoreError, unknown
from raysweep.files import DEFAULT_STORE, Stored, open_files
from raysweep.hashing import digest
from raysweep.store.records import Entry, History, StageRecord, SweepRecord, TrialRecord

FORMAT = 2
CHECKPOINT_SLOTS = (0, 1)
FOLDERS = (
    "stages",
    "detectors",
    "images",
    "checkpoints",
    "trials",
    "attempts",
    "singles",
    "sweeps",
)


class Store:
    def __init__(self, location: str | Path | None = None) -> None:
        self.files = open_files(location or os.environ.get("RAYSWEEP_STORE") or DEFAULT_STORE)

    def __str__(self) -> str:
        return self.files.location

    @property
    def local(self) -> Path:
        """The folder for locks and MLflow's database: the store itself, unless that is a bucket."""
        return self.files.local

    @property
    def option(self) -> str:
        """What a command needs added to find this store."""
        is_default = self.local == Path(DEFAULT_STORE).resolve()
        return "" if is_default else f" --store {shlex.quote(str(self))}"

    def identity(self) -> str:
        """Differs from any other store's: a copy's, or one's at this path on another machine."""
        if not (token := self._read("id")):
            self._write("id", token := uuid.uuid4().hex.encode())
        return digest(token, str(self))

    def command_to_train(self, trial_id: str) -> str:
        return f"raysweep trial {trial_id}{self.option}"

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

    def has_weights(self, stage_id: str) -> bool:
        return all(self._has(f"stages/{stage_id}.{suffix}") for suffix in ("json", "safetensors"))

    def weights(self, stage_id: str) -> bytes:
        name = f"stages/{stage_id}.safetensors"
        if not (record := self.stage(stage_id)) or (content := self._read(name)) is None:
            raise MissingWeights(f"The weights of stage {stage_id} are no longer in {self}.")
        if not (digest(content) == record.checksum if record.checksum else _is_whole(content)):
            raise MissingWeights(f"{self}/{name} is damaged.")
        return content

    def save_stage(self, stage_id: str, record: StageRecord, weights: bytes) -> None:
        # A stage is done once it has both files, so an earlier training's record must go first.
        record.checksum = digest(weights)
        self._delete(f"stages/{stage_id}.json")
        self._write(f"stages/{stage_id}.safetensors", weights)
        self._save(f"stages/{stage_id}.json", record)
        self.delete_checkpoints(stage_id)

    def delete_weights(self, stage_ids: Collection[str]) -> None:
        """Records stay. Whatever needs these weights again will train them again."""
        for stage_id in stage_ids:
            self._delete(f"stages/{stage_id}.safetensors")
        for file in self._list("detectors") if stage_ids else ():
            if file.name.partition(".")[0] in stage_ids:
                self._delete(f"detectors/{file.name}")

    def weight_sizes(self) -> dict[str, int]:
        """By stage, with its trials' detectors."""
        parts = ((file.name.partition("."), file.size) for file in self._list("stages"))
        sizes = {stage: size for (stage, _, suffix), size in parts if suffix == "safetensors"}
        for file in self._list("detectors"):
            if (stage := file.name.partition(".")[0]) in sizes:
                sizes[stage] += file.size
        return sizes

    def detector(self, record: TrialRecord) -> bytes:
        """The state of an OOD score that compares with the training images."""
        content = self._read(name := _detector_file(record))
        if content is None or not _is_whole(content):
            raise MissingWeights(f"{self}/{name} is missing or damaged.")
        return content

    def save_detector(self, record: TrialRecord, content: bytes) -> None:
        self._write(_detector_file(record), content)

    def history(self, record: StageRecord) -> History:
        images = []
        for fingerprint in record.trained_on:
            content = self._read(name := f"images/{fingerprint}")
            if not content or len(content) % 8:
                raise InputError(
                    f"{self}/{name} is missing or damaged, so what these weights have trained on "
                    "is unknown. Restore it, or delete the weights and train them again."
                )
            images.append((fingerprint, content))
        return History(tuple(images), tuple(record.classes))

    def save_digests(self, fingerprint: str, digests: bytes) -> None:
        if self._read(name := f"images/{fingerprint}") != digests:
            self._write(name, digests)

    def has_signatures(self, fingerprint: str) -> bool:
        return self._has(f"images/{fingerprint}.looks")

    def signatures(self, fingerprint: str) -> bytes:
        """Of an image set that some stage has trained on. Not every set has them."""
        return self._read(f"images/{fingerprint}.looks") or b""

    def save_signatures(self, fingerprint: str, signatures: bytes) -> None:
        self._write(f"images/{fingerprint}.looks", signatures)

    def checkpoints(self, stage_id: str) -> list[bytes]:
        found = (self._read(f"checkpoints/{stage_id}.{slot}") for slot in CHECKPOINT_SLOTS)
        return [content for content in found if content]

    def save_checkpoint(self, stage_id: str, number: int, content: bytes) -> None:
        """Successive numbers take turns in two files, so the one before always survives."""
        self._write(f"checkpoints/{stage_id}.{number % len(CHECKPOINT_SLOTS)}", content)

    def delete_checkpoints(self, stage_id: str) -> None:
        for slot in CHECKPOINT_SLOTS:
            self._delete(f"checkpoints/{stage_id}.{slot}")

    def result(self, trial_id: str) -> TrialRecord | None:
        """The trial's record, if it has finished."""
        return self._load_trial(f"trials/{trial_id}.json")

    def trial(self, trial_id: str) -> TrialRecord | None:
        """The trial's result, or else its latest attempt."""
        return self.result(trial_id) or self._load_trial(f"attempts/{trial_id}.json")

    def save_trial(self, record: TrialRecord) -> None:
        # Attempts live apart, so one sweep's pruning never overwrites another's result.
        if record.status == "finished":
            self._save(f"trials/{record.id}.json", record)
            self._delete(f"attempts/{record.id}.json")
        else:
            self._save(f"attempts/{record.id}.json", record)

    def trial_times(self) -> dict[str, float]:
        """When each trial finished, the latest first."""
        return self._times("trials")

    def singles(self) -> set[str]:
        """The trials that were asked for by themselves, whether or not a sweep has them too."""
        return set(self._times("singles"))

    def save_single(self, trial_id: str) -> None:
        self._write(f"singles/{trial_id}.json", b"{}")

    def delete_superseded(self) -> None:
        """What a process leaves if it dies just after publishing a stage or a trial."""
        stages = self._times("stages").keys() & self.weight_sizes().keys()
        for draft, published in (("checkpoints", stages), ("attempts", self.trial_times())):
            for file in self._list(draft):
                if file.name.partition(".")[0] in published:
                    self._delete(f"{draft}/{file.name}")

    def sweep_times(self) -> dict[str, float]:
        """When each run last changed, the latest first."""
        return self._times("sweeps")

    def sweep_names(self) -> list[str]:
        return list(self.sweep_times())

    def sweep(self, name: str | None = None) -> SweepRecord:
        """The named sweep, or the latest."""
        if name is None and not (name := next(iter(self.sweep_names()), None)):
            raise InputError(f"There are no sweeps in {self}. Run one, or pass --store.")
        if not (fields := self._load(_sweep_file(name))):
            raise unknown(f"sweep in {self},", name, self.sweep_names())
        for key in ("entries", "shelved"):
            fields[key] = [Entry(**entry) for entry in fields[key]]
        return SweepRecord(**fields)

    def save_sweep(self, record: SweepRecord) -> None:
        record.updated = time.time()
        self._save(_sweep_file(record.name), record)

    def delete_sweep(self, name: str) -> None:
        self._delete(_sweep_file(name))

    def _times(self, folder: str) -> dict[str, float]:
        files = sorted(self._list(folder), key=lambda file: -file.changed)
        return {unquote(f.name[:-5]): f.changed for f in files if f.name.endswith(".json")}

    def _load_trial(self, name: str) -> TrialRecord | None:
        fields = self._load(name)
        return TrialRecord(**fields) if fields else None

    def _load(self, name: str) -> dict[str, Any] | None:
        if (content := self._read(name)) is None:
            return None
        try:
            version = (fields := json.loads(content)).pop("format")
        except (ValueError, KeyError, AttributeError, TypeError):
            raise InputError(f"{self}/{name} is damaged. Delete it and run again.") from None
        if version > FORMAT:
            raise InputError(f"{self}/{name} is from a later raysweep. Upgrade to read it.")
        return _from_format_1(fields) if version == 1 else fields

    def _save(self, name: str, record: object) -> None:
        self._write(name, json.dumps({"format": FORMAT, **vars(record)}, default=vars).encode())

    def _has(self, name: str) -> bool:
        with self._reporting("read"):
            return self.files.has(name)

    def _list(self, folder: str) -> list[Stored]:
        with self._reporting("read"):
            return self.files.list(folder)

    def _read(self, name: str) -> bytes | None:
        with self._reporting("read"):
            return self.files.read(name)

    def _write(self, name: str, content: bytes) -> None:
        with self._reporting("write to"):
            self.files.write(name, content)

    def _delete(self, name: str) -> None:
        with self._reporting("write to"):
            self.files.delete(name)

    @contextmanager
    def _reporting(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot {action} the store {self}: {error.strerror or error}"
            ) from None


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """New fields take their defaults. But a trial's weights need the input that they had."""
    if "data.source" in fields.get("config", {}) and "stages" in fields:
        fields["config"]["data.bits"] = 16
    if str(fields.get("config", {}).get("model.backbone")).endswith("efficientnet_v2_l"):
        fields["config"]["model.normalisation"] = "imagenet"
    return fields


def _sweep_file(name: str) -> str:
    return f"sweeps/{quote(name, safe='')}.json"


def _detector_file(record: TrialRecord) -> str:
    return f"detectors/{record.stages[-1]}.{record.id}"


def _is_whole(tensors: bytes) -> bool:
    from safetensors import SafetensorError, deserialize

    try:
        deserialize(tensors)
    except SafetensorError:
        return False
    return True
