"""Running a network over scans without training it."""

from collections.abc import Callable

import torch
from torch import Tensor

from hctnet_ray.training.batches import Scans

# A GPU wants large batches; a CPU is fastest when one fits its cache.
BATCH_PIXELS = {"cuda": 128 * 224 * 224, "cpu": 8 * 224 * 224}


@torch.no_grad()
def over_scans(
    function: Callable[[Tensor], Tensor], scans: Scans, dtype: torch.dtype | None = None
) -> Tensor:
    """The results of `function` for all scans, in order, as fp32 on their device."""
    size = max(1, BATCH_PIXELS[scans.device.type] // scans.store[0].size)
    with torch.autocast(scans.device.type, dtype, enabled=dtype is not None):
        return torch.cat([function(batch).float() for batch in scans.batches(size)])
