"""A sweep's time limit, and how it is shared between the search and the ranked rows."""

import math
import re
import time
from dataclasses import dataclass, field
from statistics import fmean

from raysweep.errors import InputError

UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
SECONDS_TO_CLOSE = 10  # for stopping the workers and Ray, and MLflow's last writes


def seconds_in(duration: float | str) -> float:
    """Of a number of seconds, or of text such as `90m`."""
    match = re.fullmatch(r"(\d*\.?\d+) *([a-z]*)", str(duration).strip().lower())
    if not (match and match[2] in UNITS and float(match[1])):
        raise InputError(f"A time limit is seconds, or text like 90m or 1.5h, not {duration!r}.")
    return float(match[1]) * UNITS[match[2]]


@dataclass
class Clock:
    limit: float = math.inf
    started: float = field(default_factory=time.monotonic)
    _durations: list[float] = field(default_factory=list)

    @property
    def has_limit(self) -> bool:
        return math.isfinite(self.limit)

    @property
    def seconds_left(self) -> float:
        """For training."""
        closing = min(SECONDS_TO_CLOSE, self.limit / 4)
        return self.limit - closing - (time.monotonic() - self.started)

    @property
    def has_run_out(self) -> bool:
        return self.seconds_left <= 0

    def add_trial(self, seconds: float) -> None:
        self._durations.append(seconds)

    def allows_search_trial(self, ranked_trials: int, slots: int) -> bool:
        """Whether one more leaves time for `ranked_trials`, which get half the limit at most."""
        if not self._durations:
            return True
        each = fmean(self._durations)
        reserved = min(math.ceil(ranked_trials / slots) * each, max(self.limit / 2, each))
        return self.seconds_left > each + reserved
