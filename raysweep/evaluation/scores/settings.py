"""Which scores a trial selects on, reports and exports."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Self

from raysweep.errors import unknown
from raysweep.evaluation.scores.base import SCORES, OodScore
from raysweep.evaluation.scores.distances import NEIGHBOURS
from raysweep.evaluation.scores.logits import Energy, Kl, Msp
from raysweep.extensions import is_ours
from raysweep.fingerprint import fingerprint
from raysweep.hashing import digest
from raysweep.settings import Count, Settings, Value

ALWAYS_REPORTED = (Kl.name, Msp.name, Energy.name)  # they cost nothing more


class OodSettings(Settings):
    score: str = Kl.name
    extra: tuple[str, ...] = ()
    neighbours: Count = NEIGHBOURS
    # The user's own among those named. Holding the classes carries them to Ray's workers.
    _users: tuple[type[OodScore], ...] = ()

    def changed(self, values: Mapping[str, object], prefix: str = "") -> Self:
        new, known = super().changed(values, prefix), self._known()
        score = _spelling(new.score, known, f"{prefix}score")
        extra = tuple(_spelling(name, known, f"score in {prefix}extra,") for name in new.extra)
        users = tuple(known[name] for name in sorted({score, *extra}) if not is_ours(known[name]))
        return replace(new, score=score, extra=extra, _users=users)

    def idle(self) -> set[str]:
        in_use = {option for kind in self.kinds() for option in kind.options}
        return self.values().keys() - {"score", "extra", *in_use}

    def hashed(self) -> dict[str, Value]:
        if not self._users:
            return super().hashed()
        return super().hashed() | {"code": digest(*map(fingerprint, self._users))}

    def reported(self) -> list[str]:
        """The chosen score first."""
        return list(dict.fromkeys([self.score, *ALWAYS_REPORTED, *sorted(self.extra)]))

    def chosen(self) -> "OodSettings":
        """Just what `val/auroc` depends on."""
        return self.changed({"extra": ()})

    def kinds(self) -> list[type[OodScore]]:
        """The classes of the reported scores."""
        return [self.kind(name) for name in self.reported()]

    def kind(self, name: str) -> type[OodScore]:
        return self._known()[name]

    def build(self, name: str) -> OodScore:
        """A score that is yet to be fitted."""
        kind = self.kind(name)
        return kind(**{option: getattr(self, option) for option in kind.options})

    def _known(self) -> dict[str, type[OodScore]]:
        return SCORES | {kind.name: kind for kind in self._users}


def _spelling(name: str, known: Iterable[str], what: str) -> str:
    """`name` as its score spells it."""
    for candidate in (name, name.lower()):
        if candidate in known:
            return candidate
    raise unknown(what, name, known)
