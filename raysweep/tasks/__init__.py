"""Tasks, one file each. Defining a task's class registers it under its name."""

from raysweep.tasks import deepcluster, gabor, lorot, rotation, supcon, supervised  # noqa: F401
from raysweep.tasks.base import LOSS_TERMS, LossTerm, Task

__all__ = ["LOSS_TERMS", "LossTerm", "Task"]
