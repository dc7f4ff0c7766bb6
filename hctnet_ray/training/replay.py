"""A training step as one CUDA graph, so that the GPU does not wait for hundreds of kernel launches."""

from collections.abc import Callable

import torch
from torch import Tensor

REHEARSALS = 3  # in which cuDNN and the optimiser allocate what a recording cannot


class Replay:
    """Calls one `step`, whose arguments must keep their shapes, until it can record and play it back."""

    def __init__(self) -> None:
        self.calls = 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.arguments: list[Tensor] = []

    def __call__(self, step: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
        self.calls += 1
        if self.calls <= REHEARSALS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = step(*arguments)
            torch.cuda.current_stream().wait_stream(self.stream)
            return result.clone()
        if not self.arguments:
            self.arguments = [argument.clone() for argument in arguments]
            # Recording runs nothing. Other threads, such as the checkpoints', may go on meanwhile.
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.result = step(*self.arguments)
        for recorded, argument in zip(self.arguments, arguments, strict=True):
            recorded.copy_(argument)
        self.graph.replay()
        return self.result.clone()
