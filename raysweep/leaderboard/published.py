"""The papers' figures beside ours, and whether the two can be compared."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from raysweep.leaderboard import METHOD, Row, short
from raysweep.settings import Value
from raysweep.store.records import SweepRecord


@dataclass(frozen=True)
class Published:
    source: str
    metrics: dict[str, float]  # under our names, the headline first
    differences: list[str]  # none if the row is comparable


def published(row: Row, sweep: SweepRecord) -> Published | None:
    """The first table row that has these settings, from a table about what the sweep varies."""
    tables = [table for table in _tables() if sweep.recipe in table["recipes"]]
    if not tables or row.role == "selected":
        return None
    config = row.entries[0].config(sweep.config) | row.config
    targets = sorted({entry.target for entry in row.entries})
    # Another objective is another method, not a variation of the published one.
    if config.get("train.objective") not in ("erm", "none"):
        tables = [table for table in tables if "train.objective" in table["keys"]]
    for table in sorted(tables, key=lambda table: table["keys"][-1] not in row.config):
        count = len(table["keys"])
        for line in table["rows"]:
            if all(
                _agrees(config.get(key), wanted)
                for key, wanted in zip(table["keys"], line, strict=False)
            ):
                figures = zip(table["metrics"], line[count:], strict=True)
                metrics = {name: value for name, value in figures if value != ""}
                if 0 < len(targets) < table.get("targets", 0):  # the mean would be over others
                    metrics = {
                        f"oracle/{target}/accuracy": metrics[name]
                        for target in targets
                        if (name := f"oracle/{_papers_name(target)}/accuracy") in metrics
                    }
                protocol = _protocol(table) | dict(zip(table["keys"], line, strict=False))
                dataset = "data.source" if "data.source" in config else "pretrain.source"
                if not (metrics and _agrees(config.get(dataset), protocol[dataset])):
                    return None
                return Published(table["source"], metrics, _differences(protocol, config, sweep))
    return None


def _papers_name(domain: str) -> str:
    """VLCS's authors and DomainBed name its folders differently."""
    others = {"caltech": "caltech101", "pascal": "voc2007", "sun": "sun09"}
    return others.get(domain.lower(), domain.lower())


def _protocol(table: Mapping[str, Any]) -> dict[str, Value]:
    parts = (_file()["protocol"][name] for name in ("usual", *table["protocols"]))
    return {key: value for part in parts for key, value in part.items()}


def _differences(
    protocol: Mapping[str, Value], config: Mapping[str, Value], sweep: SweepRecord
) -> list[str]:
    """Every setting counts. One that the protocol does not know of must be unset."""
    tasks = re.split(r"[+,\s]+", " ".join(str(config.get(key)) for key in METHOD))
    in_use = {"", "data", "model", "pretrain", "train", "ood", "eval", *tasks}
    differences = [
        f"{key} is {short(value)}, not {_in_words(wanted)}"
        for key, value in config.items()
        if key != "sweep"
        and key.rpartition(".")[0] in in_use
        and not _agrees(value, wanted := protocol.get(key, "none"))
    ]
    if sweep.copies:
        differences.append(f"{', '.join(sweep.copies)}: a copy, not the checksummed download")
    return differences


def _in_words(wanted: Value) -> str:
    return " or ".join("unset" if own == "none" else own for own in str(wanted).split("|"))


def _agrees(ours: Value, wanted: Value) -> bool:
    """An empty cell agrees with anything, and `|` separates spellings of the same setting."""
    return wanted == "" or ours == wanted or short(ours) in str(wanted).split("|")


@cache
def _file() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def _tables() -> list[dict[str, Any]]:
    return _file()["table"]
