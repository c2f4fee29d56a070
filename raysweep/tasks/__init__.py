"""Tasks, one file each. Defining a task's class registers it under its name."""

from raysweep.tasks import deepcluster, erm, gabor, irm, lorot, rotation, supervised
from raysweep.tasks.base import TASKS, Task

__all__ = ["TASKS", "Task", "deepcluster", "erm", "gabor", "irm", "lorot", "rotation", "supervised"]
