"""Telling a re-encoded copy from a neighbouring slice: both share the anatomy, only the copy the speckle."""

import cv2
import numpy as np

from hctnet_ray.preprocessing.resize import resize

SIGNATURE_BITS = 1024
# The least agreement of a copy at each size. The coarse one survives shrinking and compression.
_AGREEMENT = {128: 0.5, 256: 0.3}


def signature(scan: np.ndarray) -> bytes:
    """The signs of 32×32 low frequencies. Unrelated scans differ in half of them."""
    frequencies = cv2.dct(resize(scan, 64, 64).astype(np.float32))[1:33, 1:33]
    return np.packbits(frequencies > 0.01).tobytes()


def is_copy(a: np.ndarray, b: np.ndarray) -> bool:
    return all(agreement(a, b, side) >= least for side, least in _AGREEMENT.items())


def agreement(a: np.ndarray, b: np.ndarray, side: int) -> float:
    """The mean local correlation of fine detail. Each place counts alike, so a shared edge weighs little."""
    height, width = (min(*sizes, side) for sizes in zip(a.shape, b.shape, strict=True))
    a, b = (resize(scan, height, width).astype(np.float32) for scan in (a, b))
    a, b = (scan - cv2.blur(scan, (3, 3)) for scan in (a, b))
    shared, power_a, power_b = (cv2.blur(product, (9, 9)) for product in (a * b, a * a, b * b))
    power = np.sqrt(np.maximum(power_a * power_b, 0))
    detailed = power > 0.1
    return float(np.mean(shared[detailed] / power[detailed])) if detailed.any() else 0.0
