"""Batches cut straight from the store: no data loader, no decoding, no worker processes."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

CHUNK = 1024


class Scans:
    """Some rows of a store."""

    def __init__(self, store: np.ndarray, rows: np.ndarray, device: torch.device) -> None:
        self.store, self.rows, self.device = store, rows, device
        self.held: Tensor | None = None

    def hold(self) -> None:
        """Keep them on the GPU if they fit. Call it once training has taken the memory that it needs."""
        if self.device.type != "cuda" or self.held is not None:
            return
        if len(self) * self.store[0].nbytes < _room(self.device):
            self.held = torch.empty((len(self), *self.store.shape[1:]), dtype=torch.uint8, device=self.device)
            for start in range(0, len(self), CHUNK):
                self.held[start : start + CHUNK] = torch.from_numpy(
                    self.store[self.rows[start : start + CHUNK]]
                )

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, size: int, order: Tensor | None = None) -> Iterator[Tensor]:
        """(size, 1, height, width) floats from 0 to 1 on the device. `order` gives positions in `rows`."""
        order = torch.arange(len(self)) if order is None else order
        for positions in (order if self.held is None else order.to(self.device)).split(size):
            if self.held is not None:
                pixels = self.held[positions]
            else:
                pixels = torch.from_numpy(self.store[self.rows[positions.numpy()]])
                if self.device.type == "cuda":
                    pixels = pixels.pin_memory().to(self.device, non_blocking=True)
            yield pixels.unsqueeze(1) / 255


def _room(device: torch.device) -> float:
    free, total = torch.cuda.mem_get_info(device)
    allowed = total * torch.cuda.get_per_process_memory_fraction(device.index)
    return 0.7 * min(allowed - torch.cuda.memory_reserved(device), free)


def pixel_statistics(store: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """Mean and deviation of these rows' pixels, from 0 to 1."""
    counts = torch.zeros(256, dtype=torch.float64)
    for start in range(0, len(rows), CHUNK):
        counts += torch.from_numpy(store[rows[start : start + CHUNK]]).flatten().bincount(minlength=256)
    levels, shares = torch.arange(256) / 255, counts / counts.sum()
    mean = float((levels * shares).sum())
    return mean, max(float(((levels - mean) ** 2 * shares).sum()) ** 0.5, 1 / 255)
