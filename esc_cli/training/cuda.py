"""Keeping a CUDA card busy with small networks, whose kernels take less time to run than to launch."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_MOST_LANES = 16  # torch has 32 streams to hand out, and graphs that share one would share cuBLAS's workspace


class StepGraphs:
    """Runs each shape of step once as it is, then records it as a CUDA graph, which one launch replays."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._warm: set[Hashable] = set()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def run(self, shape: Hashable, step: Callable[[], Tensor]) -> Tensor:
        """The result lasts until the next step."""
        if shape not in self._warm:
            self._warm.add(shape)
            return step()
        if shape not in self._graphs:
            graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
            with torch.cuda.graph(graph, self._pool, None if stream == torch.cuda.default_stream() else stream):
                self._graphs[shape] = graph, step()
        graph, result = self._graphs[shape]
        graph.replay()
        return result


class _Lane:
    """A stream, and random states, for one training at a time."""

    def __init__(self, device: torch.device) -> None:
        self._stream, self._generator = torch.cuda.Stream(device), torch.cuda.default_generators[device.index]
        self._on_card, self._on_host = self._generator.clone_state(), torch.get_rng_state()

    @contextmanager
    def turn(self) -> Iterator[None]:
        self._generator.graphsafe_set_state(self._on_card)
        torch.set_rng_state(self._on_host)
        with torch.cuda.stream(self._stream):
            yield
        self._on_host = torch.get_rng_state()


def interleave[Step](trainings: Iterable[Iterator[Step]], at_once: int, device: torch.device) -> Iterator[Step]:
    """A step of each in turn. A card runs one process's streams side by side, but several processes one at a time."""
    waiting = iter(trainings)
    running = dict(zip((_Lane(device) for _ in range(min(at_once, _MOST_LANES))), waiting, strict=False))
    while running:
        for lane, training in list(running.items()):
            try:
                with lane.turn():
                    step = next(training)
            except StopIteration:
                del running[lane]
                if following := next(waiting, None):
                    running[lane] = following
            else:
                yield step
