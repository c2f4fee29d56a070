"""What the store keeps. Each record is one JSON file with these fields."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from raysweep.settings import Value

Status = Literal["waiting", "running", "finished", "pruned", "diverged", "failed", "killed"]
ENDED = ("finished", "pruned", "diverged")  # a trial in any other state runs again
Role = Literal["grid", "search", "finalist", "baseline"]


def source_in(config: dict[str, Value]) -> str:
    """The data that an effective configuration's last stage trains on."""
    return str(config.get("data.source") or config.get("pretrain.source"))


class History(NamedTuple):
    """What some weights have trained on, over all their stages."""

    images: tuple[tuple[str, bytes], ...]  # each set's fingerprint, and its files' hashes
    classes: tuple[str, ...]


NO_HISTORY = History((), ())


@dataclass(kw_only=True)
class StageRecord:
    curves: dict[str, list[float]]  # one value for each epoch
    epoch: int  # whose weights were kept
    trained_on: list[str]  # fingerprints of its training images, and of all its forebears'
    watched: str  # names the OOD sets and the score behind the `val/auroc` curve
    seconds: float
    provenance: dict[str, str]
    classes: list[str] = field(default_factory=list)  # that it or its forebears have learnt
    checksum: str = ""  # of its weights


@dataclass(kw_only=True)
class TrialRecord:
    id: str
    status: Status
    config: dict[str, Value]  # only the settings that had an effect
    stages: list[str]
    classes: list[str]
    fingerprints: dict[str, str]
    notes: list[str]
    metrics: dict[str, float] = field(default_factory=dict)
    curves: dict[str, list[float]] = field(default_factory=dict)
    seconds: float = 0.0
    pretraining_seconds: float = 0.0
    provenance: dict[str, str] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)  # where its code and data were
    error: str = ""  # why it failed or was pruned
    checksum: str = ""  # of the weights that were evaluated
    has_own_backbone: bool = False
    # What an export needs, so that it needs no data.
    threshold: float | None = None  # the OOD score that 95% of validation images reach
    bits: int = 16  # the depth at which its 16-bit images were read
    probe_logits: list[float] = field(default_factory=list)  # on fixed images, to check it by
    probe_scores: list[float] = field(default_factory=list)  # likewise
    domains: list[str] = field(default_factory=list)  # the sources, which may shape its head

    @property
    def source(self) -> str:
        return source_in(self.config)

    @property
    def exports_alone(self) -> bool:
        """Without its data. Trials stored in format 1 do not."""
        return bool(self.probe_logits)

    @property
    def classifies(self) -> bool:
        return "train/class/loss" in self.curves


@dataclass(kw_only=True, eq=False)
class Entry:
    """A trial's place in a sweep."""

    trial: str
    stages: list[str]  # its own last, and any stored one that it starts from first
    role: Role
    settings: dict[str, Value]  # those that the sweep varies
    seed: int
    target: str = ""
    only_pretrains: bool = False
    # Other settings in which it differs from the sweep's configuration, such as its task's.
    implied: dict[str, Value] = field(default_factory=dict)
    status: Status = "waiting"
    metrics: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    pretraining_seconds: float = 0.0
    error: str = ""
    # What Optuna's study is rebuilt from: the trial's selection id, its parameters and, if it was
    # pruned, the estimates of the objectives after each epoch.
    selection: str = ""
    pruning: str = ""  # names the objectives and the rule under which it ran
    params: dict[str, Any] = field(default_factory=dict)
    distributions: dict[str, str] = field(default_factory=dict)  # of those, as Optuna's JSON
    history: list[list[float]] = field(default_factory=list)

    def config(self, base: dict[str, Value]) -> dict[str, Value]:
        """Its configuration, from the sweep's."""
        return base | self.implied | self.settings


@dataclass(kw_only=True)
class SweepRecord:
    """One run of a sweep."""

    name: str
    objectives: dict[str, int]  # metric to +1 if higher is better, or -1
    config: dict[str, Value]
    keep: int | None = None
    recipe: str = ""
    command: str = ""
    file: str = ""
    updated: float = 0.0  # when it was last saved
    store_option: str = ""  # what a command needs added to find this store
    fingerprints: dict[str, str] = field(default_factory=dict)  # of each image set of each target
    sizes: dict[str, int] = field(default_factory=dict)  # likewise
    copies: list[str] = field(default_factory=list)  # known datasets that came from elsewhere
    per: list[str] = field(default_factory=list)  # settings whose values are ranked apart
    notes: list[str] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    # Trials that it no longer shows, such as the finalists of a search that has since gone on.
    shelved: list[Entry] = field(default_factory=list)

    @property
    def has_ended(self) -> bool:
        return all(entry.status in ENDED for entry in self.entries)
