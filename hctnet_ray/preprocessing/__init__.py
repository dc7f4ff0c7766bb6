"""From an image file to a network's input.

This package is copied beside exported models, so it needs only numpy, Pillow and OpenCV.
"""

import cv2
import numpy as np

from .band import Band
from .resize import resize
from .retina import trace
from .wedges import without_wedges

REVISION = 2  # raised whenever `prepare` gives other pixels, so that no stale store is reused


def prepare(scan: np.ndarray, height: int, width: int, crop: str) -> tuple[np.ndarray, bool]:
    """A uint8 scan as the network's (height, width) uint8 input, and whether `crop` could be applied.

    Where no retina is found, the whole scan is used.
    """
    clean, band = _find_band(scan, crop)
    if band is None:
        return resize(scan, height, width), crop == "none"
    return resize(band.cut(clean), height, width), True


def project(values: np.ndarray, scan: np.ndarray, crop: str) -> np.ndarray:
    """A map over `prepare`'s output, drawn back onto the scan; zero where the network saw nothing."""
    height, width = scan.shape
    _, band = _find_band(scan, crop)
    stretched = cv2.resize(values.astype(np.float32), (width, band.depth if band else height))
    return band.paste(stretched, height) if band else stretched


def _find_band(scan: np.ndarray, crop: str) -> tuple[np.ndarray, Band | None]:
    if crop == "none":
        return scan, None
    if crop != "retina":
        raise ValueError(f"crop must be 'none' or 'retina', not {crop!r}")
    clean = without_wedges(scan)
    retina = trace(clean)
    return clean, Band.around(retina, len(scan)) if retina else None
