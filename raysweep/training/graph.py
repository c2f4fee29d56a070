"""A whole training step as one CUDA graph."""

from collections import Counter
from collections.abc import Callable

import torch

from raysweep.data.draws import Shard
from raysweep.data.feed import Loaded
from raysweep.training.step import Step

WARM_UP_STEPS = 3


def graphed_if_asked(step: Step) -> Callable[[Loaded, Shard], None]:
    can = step.world.device.type == "cuda" and step.world.size == 1
    return GraphedStep(step) if can and step.stage.schedule.cuda_graph else step


class GraphedStep:
    """Replays `step` from a graph for each batch shape, so an epoch's short last batch has its own.

    The warm-up steps are real steps on real batches, and capturing computes nothing, so the
    network sees exactly the batches that it would see without graphs.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        # The default stream cannot capture. In a pack, the current one is this training's own.
        self._stream = torch.cuda.current_stream()
        if self._stream == torch.cuda.default_stream():
            self._stream = torch.cuda.Stream(step.world.device)
        self._eager_steps: Counter[Shard] = Counter()
        self._graphs: dict[Shard, tuple[torch.cuda.CUDAGraph, Loaded]] = {}

    def __call__(self, loaded: Loaded, shard: Shard) -> None:
        if self._eager_steps[shard] < WARM_UP_STEPS:
            self._eager_steps[shard] += 1
            self._warm_up(loaded, shard)
            return
        if shard not in self._graphs:
            self._graphs[shard] = self._capture(loaded, shard)
        graph, inputs = self._graphs[shard]
        for static, fresh in zip(inputs, loaded, strict=True):
            static.copy_(fresh)
        graph.replay()

    def _warm_up(self, loaded: Loaded, shard: Shard) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._step(loaded, shard)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture(self, loaded: Loaded, shard: Shard) -> tuple[torch.cuda.CUDAGraph, Loaded]:
        graph = torch.cuda.CUDAGraph()
        for generator in self._step.generators.values():
            graph.register_generator_state(generator)
        inputs = Loaded(*(tensor.clone() for tensor in loaded))
        # Thread-local, because the threads that read ahead pin memory meanwhile.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            self._step(inputs, shard)
        return graph, inputs
