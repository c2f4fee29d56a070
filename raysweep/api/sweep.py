"""`raysweep.Sweep`."""

from pathlib import Path
from typing import TYPE_CHECKING

from raysweep.search.definition import SweepDefinition

if TYPE_CHECKING:
    from raysweep.api.results import SweepResult


class Sweep(SweepDefinition):
    """A base configuration and the settings to vary. See docs/sweeps.md."""

    def run(
        self,
        name: str = "sweep",
        store: str | Path | None = None,
        *,
        time_limit: float | str | None = None,
        data_root: str | Path | None = None,
        address: str | None = None,
    ) -> "SweepResult":
        """Run, resume or extend the sweep. After Ctrl-C it returns what is done so far."""
        from raysweep.api.sweeping import run_from_python

        return run_from_python(self, name, store, time_limit, data_root, address)
