"""The `data` section."""

import os
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from raysweep.data.decode import Fit
from raysweep.data.readers.settings import ReadSettings
from raysweep.settings import Count, Fraction, Names, Rule, added

EACH = "each"  # as `data.target`: every domain in turn
NO_NAMES = Names(())
WITHHELD = "class:"  # begins an OOD set that is a class of the source


class DataSettings(ReadSettings):
    source: str = "cifar10"
    benchmark: bool | None = added(None)
    target: Names = NO_NAMES
    domains: Names = NO_NAMES
    ood: tuple[str, ...] = ()
    ood_val: tuple[str, ...] = ()
    size: Annotated[int, Rule(lambda side: 8 <= side <= 2048, "from 8 to 2048")] = 32
    fit: Fit = "crop"
    bits: Annotated[int, Rule(lambda bits: 8 <= bits <= 16, "from 8 to 16")] | None = added(None)
    zoom: Annotated[float, Rule(lambda zoom: 1 <= zoom <= 2, "from 1 to 2")] = 1.0
    limit: Count | None = None
    imbalance: Annotated[float, Rule(lambda ratio: 0 < ratio <= 1, "above 0 and at most 1")] = 1.0
    val_fraction: Fraction = 0.1
    test_fraction: Fraction = 0.1
    target_part: Literal["all", "test"] = "all"
    skip_unreadable: bool = False

    def changed(self, values: Mapping[str, object], prefix: str = "") -> Self:
        values = dict(values)
        if "source" in values:
            values["source"] = _as_source(values["source"])
        for key in {"ood", "ood_val"} & values.keys():
            sets = values[key]
            if isinstance(sets, list | tuple):
                values[key] = list(map(_as_source, sets))
            else:
                values[key] = _as_source(sets)
        return super().changed(values, prefix)

    @property
    def stored_side(self) -> int:
        """The side at which images are cached. Evaluation takes the central `size` pixels."""
        return round(self.size * self.zoom)


def _as_source(value: object) -> object:
    """A DataFrame or a Dataset becomes the path of a file that holds it."""
    if isinstance(value, str | os.PathLike | int | None):
        return value
    from raysweep.data.in_memory import saved

    return saved(value)
