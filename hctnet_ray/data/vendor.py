"""The layer boundaries that a scanner stored with its scan."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hctnet_ray.data import heidelberg_vol
from hctnet_ray.data.scans import reading, split_frame, vendor_of


@dataclass(frozen=True)
class Boundaries:
    """The row of each boundary in each column, NaN where it is missing."""

    ilm: np.ndarray
    rnfl: np.ndarray
    """The nerve fibre layer's lower edge."""
    bm: np.ndarray
    pixel_um: float
    """Height of a pixel."""


def read_boundaries(root: Path, image: str) -> Boundaries | None:
    """The boundaries in a Heidelberg `.vol` file; None for other formats."""
    name, frame = split_frame(image)
    if vendor_of(root / name) is not heidelberg_vol:
        return None
    with reading(image):
        layers, pixel_um = heidelberg_vol.read_layers(root / name, frame or 0)
    ilm, bm, rnfl = np.vstack([layers, np.full((3, layers.shape[1]), np.nan)])[:3]
    return Boundaries(ilm, rnfl, bm, pixel_um)
