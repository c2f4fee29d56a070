"""Several trainings on one device, a step of each in turn.

They share one thread, and every step seeds its own random numbers, so none can disturb another.
On a GPU each has its own stream, which lets their kernels overlap.
"""

import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import cache

import torch

from raysweep.training.graph import WARM_UP_STEPS
from raysweep.training.loop import Progress
from raysweep.training.schedule import WIDEST_PACK
from raysweep.training.stage import Stage
from raysweep.training.timing import rehearsal, synchronised_clock
from raysweep.world import World

WIDTHS = (1, 2, 3, 4, 6, 8, 12, WIDEST_PACK)
LEAST_GAIN = 1.05
USABLE_MEMORY = 0.7  # the last evaluation, in float32, needs more than was measured
SECONDS_TO_MEASURE = 0.3

Reports = Generator[Progress, None, object]
Outcome = Progress | Exception | None  # None once the training has ended well


class Pack:
    def __init__(self, device: torch.device, width: int) -> None:
        self.width = width
        overlap = device.type == "cuda" and width > 1
        self._free = [_lane(device, n) if overlap else _Lane() for n in range(width)]
        self._members: dict[str, tuple[_Lane, Reports]] = {}

    def __len__(self) -> int:
        return len(self._members)

    def add(self, name: str, reports: Reports) -> None:
        self._members[name] = self._free.pop(), reports

    def drop(self, name: str) -> None:
        lane, reports = self._members.pop(name)
        self._free.append(lane)
        lane.drain()
        reports.close()

    def close(self) -> None:
        for name in list(self._members):
            self.drop(name)

    def turn(self) -> dict[str, Outcome]:
        """One step of each. It stops at an error, which may have ruined the device for the rest."""
        outcomes: dict[str, Outcome] = {}
        for name, (lane, reports) in list(self._members.items()):
            try:
                with lane.entered():
                    outcomes[name] = next(reports, None)
            except Exception as error:
                outcomes[name] = error
            if not isinstance(outcomes[name], Progress):
                self._free.append(self._members.pop(name)[0])
            if isinstance(outcomes[name], Exception):
                break
        return outcomes

    def turn_or_raise(self) -> dict[str, Outcome]:
        """For callers that have no use for the rest once one has failed."""
        outcomes = self.turn()
        for outcome in outcomes.values():
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes


class _Lane:
    @contextmanager
    def entered(self) -> Iterator[None]:
        yield

    def drain(self) -> None:
        """Wait for its work, so that the memory which that uses can be freed."""


class _CudaLane(_Lane):
    def __init__(self, device: torch.device) -> None:
        self._stream, self._random = torch.cuda.Stream(device), torch.Generator(device)

    @contextmanager
    def entered(self) -> Iterator[None]:
        # In torch 2.11, graphs of one generator read their dropout seed from the same memory.
        shared = torch.cuda.default_generators[self._stream.device_index]
        usual = shared.graphsafe_get_state()
        shared.graphsafe_set_state(self._random)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            shared.graphsafe_set_state(usual)

    def drain(self) -> None:
        self._stream.synchronize()


@cache
def _lane(device: torch.device, number: int) -> _Lane:
    """Made once: torch has only 32 streams, and graphs captured on one share cuBLAS's workspace."""
    return _CudaLane(device)


_measured: dict[str, int] = {}


def width_for(stage: Stage, world: World) -> int:
    """How many trainings of this kind share the device."""
    if stage.schedule.pack:
        return stage.schedule.pack
    if stage.kind not in _measured:
        _measured[stage.kind] = _measure_width(stage, world)
    return _measured[stage.kind]


def _measure_width(stage: Stage, world: World) -> int:
    """Add copies for as long as they fit in memory and raise the steps a second."""
    pack, memory = Pack(world.device, WIDEST_PACK), _free_memory(world.device)
    chosen, best = 1, 0.0
    try:
        for width in WIDTHS:
            each = (memory - _free_memory(world.device)) / max(1, len(pack))
            if width * each > USABLE_MEMORY * memory:
                break
            while len(pack) < width:
                pack.add(str(len(pack)), rehearsal(stage, world))
            if (rate := _steps_per_second(pack, world)) < LEAST_GAIN * best:
                break
            chosen, best = width, rate
    finally:
        pack.close()
    return chosen


def _steps_per_second(pack: Pack, world: World) -> float:
    for _ in range(WARM_UP_STEPS + 2):
        pack.turn_or_raise()
    started, turns = synchronised_clock(world.device), 0
    while not turns or time.perf_counter() - started < SECONDS_TO_MEASURE:
        pack.turn_or_raise()
        turns += 1
    return turns * len(pack) / (synchronised_clock(world.device) - started)


def _free_memory(device: torch.device) -> int:
    """Of a GPU. On a CPU, the number of cores in use already follows the memory."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 1
