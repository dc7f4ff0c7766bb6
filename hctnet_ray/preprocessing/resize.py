"""Antialiased bilinear resizing, equal to DALI's on the CPU bit for bit.

A model trains on what DALI resized and predicts on what this resized. So this has DALI's filter and edge
rule, and also does its float32 arithmetic in the same order: otherwise pixels near a half round apart.
"""

from functools import lru_cache

import cv2
import numpy as np

_ONE, _HALF = np.float32(1), np.float32(0.5)


def resize(scan: np.ndarray, height: int, width: int) -> np.ndarray:
    """A (h, w) scan of grey levels 0 to 255 as (height, width) uint8."""
    turned = cv2.transpose(_resize_rows(scan, height))
    return cv2.transpose(to_grey_levels(_resize_rows(turned, width)))


def to_grey_levels(values: np.ndarray) -> np.ndarray:
    """Round values of at least 0 to uint8, halves to even."""
    return cv2.convertScaleAbs(values)


def _resize_rows(scan: np.ndarray, height: int) -> np.ndarray:
    rows, weights = _taps(len(scan), height)
    total = scan[rows[0]] * weights[0]
    for row, weight in zip(rows[1:], weights[1:], strict=True):
        total += scan[row] * weight
    return total


@lru_cache(maxsize=1024)
def _taps(size: int, new_size: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows (taps, new_size) that each new row draws on, and their weights (taps, new_size, 1)."""
    step = np.float32(size) / np.float32(new_size)
    slope = _ONE / max(step, _ONE)
    start = np.arange(new_size, dtype=np.float32) * step + (_HALF * step - _HALF - _ONE / slope)
    first = np.ceil(start)
    tap = np.arange(np.ceil(2 / slope), dtype=np.float32)[:, None]
    place = (first - start + tap) * slope
    weights = np.maximum(np.minimum(place, 2 - place), 0)
    weights /= np.cumsum(weights, axis=0)[-1]
    return np.clip(first + tap, 0, size - 1).astype(np.intp), weights[..., None]
