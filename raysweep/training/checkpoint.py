"""Where a stage has got to, saved now and then so that a lost worker costs little."""

import io
import pickle
import time
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from raysweep.store import Store
from raysweep.training.stage import Stage
from raysweep.training.step import Step

Curves = dict[str, list[float]]

# Workers must agree on when to save, which makes them wait for each other.
STEPS_BETWEEN_LOOKS = 8


@dataclass
class Position:
    """With the step's own state, all that training goes on from. Random numbers need no state."""

    watched: str  # names what validation measures, since the curves would not go on under another
    epoch: int = 0
    batch: int = 0
    visits: Tensor | None = None  # this epoch's order, once it is planned
    figures: dict[str, float] = field(default_factory=dict)  # from that planning
    curves: Curves = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)
    seconds: float = 0.0
    saves: int = 0


class Checkpoints:
    def __init__(self, stage: Stage, step: Step, store: Store | None) -> None:
        self._stage, self._step, self._store = stage, step, store
        self._saved = time.monotonic()

    def resume(self, watched: str) -> Position:
        """From the latest checkpoint that can be read, or else from the start."""
        contents = self._store.checkpoints(self._stage.id) if self._store else []
        states = [state for state in map(_parse, contents) if state]
        if not (states := [state for state in states if state["position"]["watched"] == watched]):
            return Position(watched)
        latest = max(states, key=lambda state: state["position"]["saves"])
        self._step.load_state(latest["step"])
        return Position(**latest["position"])

    def save_if_due(self, position: Position) -> None:
        if not self._store or position.batch % STEPS_BETWEEN_LOOKS:
            return
        world = self._step.world
        if world.chief_says(
            time.monotonic() - self._saved >= self._stage.schedule.checkpoint_seconds
        ):
            position.saves += 1
            state = {
                "step": self._step.state(),
                "position": vars(position) | {"seconds": self.seconds(position)},
            }
            if world.is_chief:
                torch.save(state, content := io.BytesIO())
                self._store.save_checkpoint(self._stage.id, position.saves, content.getvalue())
            position.seconds, self._saved = self.seconds(position), time.monotonic()

    def seconds(self, position: Position) -> float:
        """Of training so far, over all attempts."""
        return position.seconds + time.monotonic() - self._saved


def _parse(content: bytes) -> dict[str, Any] | None:
    try:
        return torch.load(io.BytesIO(content), "cpu", weights_only=True)
    except (RuntimeError, ValueError, OSError, EOFError, pickle.UnpicklingError):
        return None
