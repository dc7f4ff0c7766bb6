"""Telling a re-encoded copy from a neighbouring slice: both share the anatomy, only the copy the speckle."""

from enum import IntEnum

import cv2
import numpy as np

from hctnet_ray.preprocessing.resize import resize

SIGNATURE_BITS = 1024


class Likeness(IntEnum):
    DIFFERENT = 0
    SAME_SPECKLE = 1
    """A badly degraded copy, or two slices that the scanner averaged from some of the same frames."""
    COPY = 2


def signature(scan: np.ndarray) -> bytes:
    """The signs of 32×32 low frequencies. Unrelated scans differ in half of them."""
    frequencies = cv2.dct(resize(scan, 64, 64).astype(np.float32))[1:33, 1:33]
    return np.packbits(frequencies > 0.01).tobytes()


def likeness(a: np.ndarray, b: np.ndarray) -> Likeness:
    # Each place counts alike in the mean, so a shared edge weighs little against the speckle.
    correlation, power = _local_correlation(a, b, 128)
    if not len(correlation) or correlation.mean() < 0.5:
        return Likeness.DIFFERENT
    # Compression spares the strongest detail, which is where neighbouring slices differ.
    if correlation[power >= np.quantile(power, 0.75)].mean() >= 0.95:
        return Likeness.COPY
    finer, _ = _local_correlation(a, b, 256)
    return Likeness.SAME_SPECKLE if finer.sum() > 0.3 * len(finer) else Likeness.DIFFERENT


def _local_correlation(a: np.ndarray, b: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The correlation and power of fine detail around each pixel that has any, at up to side×side."""
    height, width = (min(*sizes, side) for sizes in zip(a.shape, b.shape, strict=True))
    a, b = (resize(scan, height, width).astype(np.float32) for scan in (a, b))
    a, b = (scan - cv2.blur(scan, (3, 3)) for scan in (a, b))
    shared, power_a, power_b = (cv2.blur(product, (9, 9)) for product in (a * b, a * a, b * b))
    power = np.sqrt(np.maximum(power_a * power_b, 0))
    detailed = power > 0.1
    return shared[detailed] / power[detailed], power[detailed]
