"""Descriptors of the thickness of the retinal nerve fibre layer (RNFL)."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

PREFIX = "rnfl_"
LEAST_MEASURED = 0.25  # of the columns; fewer say little about the whole circle


def describe_thickness(thickness: np.ndarray, edges: Sequence[float], unit: str) -> dict[str, float]:
    """The histogram, minimum, maximum and mean of the measured columns. The others are NaN in `thickness`.

    The histogram holds shares, so neither the scan's width nor a gap changes it. Its last bin has no end.
    """
    bins = [f"share_{low:g}_to_{high:g}" for low, high in pairwise((0, *edges))]
    names = [f"{PREFIX}{name}_{unit}" for name in (*bins, f"share_from_{edges[-1]:g}", "min", "max", "mean")]
    measured = thickness[~np.isnan(thickness)].round(6)  # 15 px × 3.872 µm must not fall short of 58.08 µm
    if len(measured) < LEAST_MEASURED * len(thickness):
        return dict.fromkeys(names, np.nan)
    shares = np.histogram(measured, (0, *edges, np.inf))[0] / len(measured)
    return dict(zip(names, (*shares, measured.min(), measured.max(), measured.mean()), strict=True))
