"""Tasks, one file each. Defining a task's class registers it under its name."""

from raysweep.tasks import erm, lorot
from raysweep.tasks.base import TASKS, Task

__all__ = ["TASKS", "Task", "erm", "lorot"]
