"""Running a network over scans without training it."""

from collections.abc import Callable

import torch
from torch import Tensor

from hctnet_ray.training.batches import Scans

CPU_PIXELS = 8 * 224 * 224  # a CPU is fastest when a batch fits its cache
GPU_BATCHES = 4  # without gradients, this many training batches fit where one did


@torch.no_grad()
def over_scans(
    function: Callable[[Tensor], Tensor], scans: Scans, training_batch: int, dtype: torch.dtype | None = None
) -> Tensor:
    """The results of `function` for all scans, in order, as fp32 on their device."""
    on_gpu = scans.device.type == "cuda"
    size = GPU_BATCHES * training_batch if on_gpu else max(1, CPU_PIXELS // scans.store[0].size)
    with torch.autocast(scans.device.type, dtype, enabled=dtype is not None):
        return torch.cat([function(batch).float() for batch in scans.batches(size)])
