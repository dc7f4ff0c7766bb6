"""Running a network over scans without training it."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from hctnet_ray.training.batches import Scans

CPU_PIXELS = 8 * 224 * 224  # a CPU is fastest when a batch fits its cache
GPU_BATCHES = 3  # in 16 bits without gradients, so many take the memory of a training step; in fp32, one


def over_scans(
    function: Callable[[Tensor], Tensor], scans: Scans, training_batch: int, dtype: torch.dtype | None = None
) -> Tensor:
    """Give the results of `function` for all scans, in order, as fp32 on their device."""
    return torch.cat(list(over_batches(function, scans, training_batch, dtype)))


def over_batches(
    function: Callable[[Tensor], Tensor], scans: Scans, training_batch: int, dtype: torch.dtype | None = None
) -> Iterator[Tensor]:
    """Give the same results batch by batch, so that other runs can have a turn in between."""
    on_gpu = scans.device.type == "cuda"
    fitting = training_batch * (GPU_BATCHES if dtype else 1)
    size = fitting if on_gpu else max(1, CPU_PIXELS // scans.store[0].size)
    for batch in scans.batches(size):
        with torch.no_grad(), torch.autocast(scans.device.type, dtype, enabled=dtype is not None):
            result = function(batch).float()
        yield result
