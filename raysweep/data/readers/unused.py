"""The account of the files that could hold labels or splits, and were not used."""

from dataclasses import dataclass, field

from raysweep.data.readers.base import some
from raysweep.data.readers.names import suggests_labels


@dataclass
class Unused:
    names: dict[str, list[str]] = field(default_factory=dict)  # by the reason

    def add(self, reason: str, *names: str) -> None:
        if names:
            self.names.setdefault(reason, []).extend(names)

    def notes(self) -> list[str]:
        return [
            f"Not used ({reason}): {some(sorted(names, key=_likeliest_first), 8)}"
            for reason, names in self.names.items()
        ]


def _likeliest_first(name: str) -> tuple[bool, int]:
    return not suggests_labels(name), name.count("/")
