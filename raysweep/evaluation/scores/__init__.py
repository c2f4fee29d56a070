"""OOD scores. Defining a score's class registers it under its name."""

from raysweep.evaluation.scores import distances, logits, rotations  # noqa: F401
from raysweep.evaluation.scores.base import SCORES, OodScore
from raysweep.evaluation.scores.settings import OodSettings

__all__ = ["SCORES", "OodScore", "OodSettings"]
