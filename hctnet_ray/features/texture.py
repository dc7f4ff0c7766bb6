"""Texture inside a region: co-occurrence, local binary patterns and the Hurst exponent.

Each function takes a uint8 scan and a boolean region of the same shape. No pixel outside the region has
any effect, and a value that the region is too small for is NaN.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from skimage.feature import graycomatrix, graycoprops

LEVELS = 8
OFFSETS = {"up": (-2, 0), "up_right": (-2, 2)}  # rows, columns
PROPERTIES = ("contrast", "correlation", "energy", "homogeneity", "entropy", "mean", "std")
ANGLES = (0, 30, 45, 60, 90)  # degrees, anticlockwise from the horizontal
RUNS = (1, 2, 4, 8, 16)  # pixels; each is twice the last


def describe_texture(
    scan: np.ndarray, region: np.ndarray, points: int, radii: Sequence[float]
) -> dict[str, float]:
    left, top, width, height = cv2.boundingRect(region.astype(np.uint8))
    box = np.s_[top : top + max(height, 1), left : left + max(width, 1)]
    scan, region = scan[box], region[box]
    values = glcm(scan, region)
    patterns = [*range(points + 1), "nonuniform"]
    for radius in radii:
        names = (f"lbpv_r{radius:g}_p{points}_{pattern}" for pattern in patterns)
        values.update(zip(names, lbpv(scan, region, points, radius), strict=True))
    return values | {f"hurst_{angle}_deg": hurst(scan, region, angle) for angle in ANGLES}


def glcm(scan: np.ndarray, region: np.ndarray) -> dict[str, float]:
    """Properties of the 8×8 co-occurrence matrix of the pairs that lie wholly in the region."""
    levels = np.where(region, scan // (256 // LEVELS), np.uint8(LEVELS))  # a ninth level, cut off below
    values = {}
    for direction, (rows, columns) in OFFSETS.items():
        counts = graycomatrix(levels, [np.hypot(rows, columns)], [np.arctan2(rows, columns)], LEVELS + 1)
        counts = counts[:LEVELS, :LEVELS]
        for name in PROPERTIES:
            values[f"glcm_{name}_{direction}"] = graycoprops(counts, name).item() if counts.any() else np.nan
    return values


def lbpv(scan: np.ndarray, region: np.ndarray, points: int, radius: float) -> np.ndarray:
    """Each rotation-invariant uniform pattern's share of the local variance (Guo, Zhang and Zhang, 2010).

    Bin k holds the uniform patterns with k neighbours at least as bright as the centre; the last holds
    the others. scikit-image gives the same from two calls, which alone take longer than a scan may.
    """
    reach = int(np.ceil(radius))
    square = np.ones((2 * reach + 1,) * 2, np.uint8)
    inside = cv2.erode(region.astype(np.uint8), square, borderValue=0).view(bool)
    if not inside.any():
        return np.full(points + 2, np.nan)

    grey, taps = scan.astype(np.float32), np.arange(-reach, reach + 1)
    total, squares = np.zeros((2, *scan.shape), np.float32)
    ones, changes = np.zeros((2, *scan.shape), np.uint8)
    previous = None
    for angle in np.linspace(0, 2 * np.pi, points, endpoint=False):
        position = np.round([-radius * np.sin(angle), radius * np.cos(angle)], 5)
        kernel = np.outer(*np.maximum(0, 1 - np.abs(taps - position[:, None])))  # bilinear
        kernel[reach, reach] -= 1
        difference = cv2.filter2D(grey, -1, kernel)
        brighter = difference > -2e-4  # a tie stays a tie despite rounding
        ones += brighter.view(np.uint8)
        if previous is not None:
            changes += (brighter != previous).view(np.uint8)
        previous = brighter
        total += difference
        cv2.accumulateSquare(difference, squares)

    patterns = np.where(changes[inside] <= 2, ones[inside], points + 1)
    variance = squares[inside] / points - (total[inside] / points) ** 2
    histogram = np.bincount(patterns, np.where(variance > 1e-6, variance, 0), points + 2)
    return histogram / (histogram.sum() or np.nan)


def hurst(scan: np.ndarray, region: np.ndarray, angle: float) -> float:
    """The exponent H of the grey levels along one direction, by aggregated variance.

    The sum of a run of m pixels has a variance proportional to m^(2H): H is 0.5 for white noise, and nears
    1 as trends persist. Runs are made of whole pixels, since interpolation would add persistence.
    """
    step = np.array([np.sin(np.radians(angle)), np.cos(np.radians(angle))])
    step /= step.max()
    sums, whole = scan.astype(np.uint16), region
    deviations = []
    for run in RUNS:
        if run > 1:
            up, right = np.rint(step * run / 2).astype(int)
            start, end = np.s_[up:, : -right or None], np.s_[: -up or None, right:]
            sums, whole = sums[start] + sums[end], whole[start] & whole[end]
        if not whole.any() or not (deviation := cv2.meanStdDev(sums, mask=whole.view(np.uint8))[1].item()):
            return np.nan
        deviations.append(deviation)
    return float(np.polyfit(np.log(RUNS), np.log(deviations), 1)[0])
