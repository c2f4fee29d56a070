"""The choices of `train.objective`, one file each. Defining a class registers it under its name."""

from raysweep.objectives import detection, erm, irm, ldam, sla  # noqa: F401
from raysweep.objectives.base import Objective

__all__ = ["Objective"]
