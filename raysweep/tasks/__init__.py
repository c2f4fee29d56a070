"""Tasks, one file each. Defining a task's class registers it under its name."""

from raysweep.tasks import (  # noqa: F401
    deepcluster,
    detection,
    erm,
    gabor,
    irm,
    ldam,
    lorot,
    rotation,
    sla,
    supcon,
    supervised,
)
from raysweep.tasks.base import TASKS, Task

__all__ = ["TASKS", "Task"]
