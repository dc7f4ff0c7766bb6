"""What lets several runs take turns on one device without waiting for each other or changing each other.

Work is written as a generator of `Steps`, which yields whenever another run may have a turn. It must not
yield inside `autocast`, `no_grad` or `exact`, which would then hold for that other run too.
"""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Result = TypeVar("Result")
Steps = Generator[bool, None, Result]  # yields whether it got anything done since its last turn

STEPS_AHEAD = 3  # a launch into a full CUDA queue would block the thread, and with it every run
NAP_S = 2e-4  # while all the work waits


class CaptureError(RuntimeError):
    """A step could not be recorded as a graph, which may leave CUDA unusable in this process."""


def run_to_end(steps: Steps[Result]) -> Result:
    """Carry out work that shares its device with nothing, and return its result."""
    while True:
        try:
            if not next(steps):
                time.sleep(NAP_S)
        except StopIteration as end:
            return end.value


class Stream:
    """One run's place on a device, with random numbers of its own. Here all work is done when it returns."""

    captures_graphs = False

    def __init__(self, device: torch.device, is_eager: bool = False) -> None:
        """A run on a stream that `is_eager` uses neither graphs nor a compiler."""
        self.device, self.is_eager = device, is_eager
        # Gives the device's one copy of a store, or None if that stays in the memory map.
        self.resident: Callable[[np.ndarray], Tensor | None] = lambda store: None
        self._cpu_random = torch.get_rng_state()
        self._launched: deque[Callable[[], bool]] = deque()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Give this run the default generators, since dropout and timm's layers can use no other."""
        outer = torch.get_rng_state()
        torch.set_rng_state(self._cpu_random)
        try:
            yield
        finally:
            self._cpu_random = torch.get_rng_state()
            torch.set_rng_state(outer)

    def random_state(self) -> Any:
        return torch.get_rng_state()

    def set_random_state(self, state: Any) -> None:
        torch.set_rng_state(state)

    def record_event(self) -> Callable[[], bool]:
        """Give a function that says whether all the work launched so far is done."""
        return lambda: True

    def capture(self, step: Callable[[], None]) -> Callable[[], None]:
        """Record `step` without running it, and give the function that replays it."""
        raise NotImplementedError

    def close(self) -> None:
        """Free what the run's graphs hold."""

    def launched(self) -> Steps[None]:
        """Let the other runs have a turn after a step, and more while this one is far ahead of the device."""
        self._launched.append(self.record_event())
        yield True
        if len(self._launched) >= STEPS_AHEAD:
            yield from _until(self._launched.popleft())

    def drained(self) -> Steps[None]:
        """Let the other runs have turns until this one's results can be read without waiting."""
        self._launched.clear()
        yield from _until(self.record_event())


class CudaStream(Stream):
    """One run's CUDA stream, generator state and pool of graph memory."""

    captures_graphs = True

    def __init__(self, stream: torch.cuda.Stream) -> None:
        super().__init__(stream.device)
        self._graphs: list[torch.cuda.CUDAGraph] = []
        self.stream = stream
        self._generator = torch.cuda.default_generators[stream.device.index]
        self._cuda_random = self._generator.clone_state()
        self._pool = torch.cuda.graph_pool_handle()

    @contextmanager
    def current(self) -> Iterator[None]:
        # A graph keeps the state that it was captured under, so states are swapped and not copied.
        outer = self._generator.graphsafe_get_state()
        self._generator.graphsafe_set_state(self._cuda_random)
        try:
            with super().current(), torch.cuda.stream(self.stream):
                yield
        finally:
            self._generator.graphsafe_set_state(outer)

    def random_state(self) -> Any:
        return super().random_state(), self._generator.get_state()

    def set_random_state(self, state: Any) -> None:
        super().set_random_state(state[0])
        self._generator.set_state(state[1])

    def record_event(self) -> Callable[[], bool]:
        return self.stream.record_event().query

    def capture(self, step: Callable[[], None]) -> Callable[[], None]:
        graph, cpu_random = torch.cuda.CUDAGraph(), torch.get_rng_state()
        # cuBLAS keeps a workspace for each stream, so graphs that run at once need streams of their own.
        with torch.cuda.graph(graph, self._pool, self.stream, capture_error_mode="thread_local"):
            step()
        if not torch.get_rng_state().equal(cpu_random):
            raise CaptureError("The step draws random numbers on the CPU, which a graph would repeat.")
        self._graphs.append(graph)
        return graph.replay

    def close(self) -> None:
        # Now, since freeing a graph may also free its stream's workspace, which the next run will capture.
        self.stream.synchronize()
        while self._graphs:
            self._graphs.pop().reset()


def _until(is_done: Callable[[], bool]) -> Steps[None]:
    while not is_done():
        yield False
