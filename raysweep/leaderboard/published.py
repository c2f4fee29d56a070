"""The papers' figures beside ours, and whether the two can be compared."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from raysweep.leaderboard import Row, short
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
    config, targets = sweep.config | row.config, sorted({entry.target for entry in row.entries})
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
                    names = (f"oracle/{target}/accuracy" for target in targets)
                    metrics = {name: metrics[name] for name in names if name in metrics}
                differences = _differences(table, config, sweep)
                return Published(table["source"], metrics, differences) if metrics else None
    return None


def _differences(
    table: Mapping[str, Any], config: Mapping[str, Value], sweep: SweepRecord
) -> list[str]:
    protocol = {
        key: value
        for name in table["protocols"]
        for key, value in _file()["protocol"][name].items()
    }
    differences = [
        f"{key} is {short(config[key])}, not {_in_words(wanted)}"
        for key, wanted in protocol.items()
        if key in config and not _agrees(config[key], wanted)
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
