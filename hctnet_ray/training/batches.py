"""Batches cut straight from the store: no data loader, no decoding, no worker processes."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

CHUNK = 1024


class Scans:
    """Some rows of a store. `resident` is the whole store on the device, if it is held there."""

    def __init__(
        self, store: np.ndarray, rows: np.ndarray, device: torch.device, resident: Tensor | None = None
    ) -> None:
        self.store, self.rows, self.device, self.resident = store, rows, device, resident
        self._resident_rows = None if resident is None else torch.tensor(rows, device=device)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def index_device(self) -> torch.device:
        """Where `pixels` needs its positions."""
        return torch.device("cpu") if self.resident is None else self.device

    def pixels(self, positions: Tensor) -> Tensor:
        """Fetch the scans at these positions in `rows`, as (batch, height, width) uint8 on the device."""
        if self.resident is not None and self._resident_rows is not None:
            return self.resident[self._resident_rows[positions]]
        pixels = torch.from_numpy(self.store[self.rows[positions.numpy()]])
        return (
            pixels.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else pixels
        )

    def batches(self, size: int) -> Iterator[Tensor]:
        """Give all the scans in order, as a network takes them."""
        for positions in torch.arange(len(self), device=self.index_device).split(size):
            yield as_input(self.pixels(positions))


def as_input(pixels: Tensor) -> Tensor:
    """Turn stored pixels into (batch, 1, height, width) floats from 0 to 1."""
    return pixels.unsqueeze(1) / 255


def pixel_statistics(store: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """Give the mean and deviation of these rows' pixels, from 0 to 1."""
    if path := getattr(store, "filename", None):
        return _stored_statistics(path, rows.astype(np.int64).tobytes())
    return _statistics(store, rows)


@lru_cache(32)
def _stored_statistics(path: Path, rows: bytes) -> tuple[float, float]:
    """Remember a fold's, which every trial asks for while the other runs wait."""
    return _statistics(np.load(path, mmap_mode="r"), np.frombuffer(rows, np.int64))


def _statistics(store: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    counts = torch.zeros(256, dtype=torch.float64)
    for start in range(0, len(rows), CHUNK):
        counts += torch.from_numpy(store[rows[start : start + CHUNK]]).flatten().bincount(minlength=256)
    levels, shares = torch.arange(256) / 255, counts / counts.sum()
    mean = float((levels * shares).sum())
    return mean, max(float(((levels - mean) ** 2 * shares).sum()) ** 0.5, 1 / 255)
