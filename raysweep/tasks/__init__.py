"""Tasks, one file each. Defining a task's class registers it under its name."""

from raysweep.tasks import deepcluster, gabor, lorot, rotation, supcon, supervised  # noqa: F401
from raysweep.tasks.base import TASKS, Task

__all__ = ["TASKS", "Task"]
