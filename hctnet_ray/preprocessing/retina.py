"""Finding the retina in a B-scan.

Every scan is first brought to one small grid and to its own range of brightness, so no length or
grey level below belongs to a scanner. Each boundary is then the best path from left to right.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from .wedges import without_wedges

_ROWS, _COLUMNS = 248, 96
_STEP = 9  # the most rows that a boundary climbs from one column to the next


@dataclass(frozen=True)
class Retina:
    """Rows of the scan, one for each of its columns."""

    top: np.ndarray
    """The inner limiting membrane."""
    bottom: np.ndarray
    """The lower edge of the pigment epithelium (RPE), which follows drusen and detachments."""
    baseline: np.ndarray
    """The eye's own curve: where `bottom` would run if nothing lifted it."""


def locate(scan: np.ndarray) -> Retina | None:
    """The retina of a (height, width) uint8 scan, or None if it shows none."""
    return trace(without_wedges(scan))


def trace(scan: np.ndarray) -> Retina | None:
    """`locate` for a scan that has no wedges."""
    height, width = scan.shape
    if min(height, width) < 32:
        return None
    image = _normalise(_shrink(scan))
    if image is None:
        return None
    top, bottom = _boundaries(image)
    baseline = _baseline(bottom, float(np.median(bottom - top)))
    if not _is_layered(image, top, bottom):
        return None
    columns = (np.arange(width) + 0.5) * _COLUMNS / width - 0.5
    return Retina(
        *(
            (np.interp(columns, np.arange(_COLUMNS), rows) + 0.5) * height / _ROWS - 0.5
            for rows in (top, bottom, baseline)
        )
    )


def _shrink(scan):
    height, width = scan.shape
    box = (width // _COLUMNS | 1, height // _ROWS | 1)
    return cv2.resize(cv2.blur(scan, box), (_COLUMNS, _ROWS), interpolation=cv2.INTER_LINEAR).astype(
        np.float32
    )


def _normalise(image):
    image = cv2.GaussianBlur(image, (1, 0), 0, sigmaY=1.0)
    lit = np.sort(image[image > 1])
    if len(lit) < 100:
        return None
    dark = lit[len(lit) // 4]
    bright = np.median(image.max(axis=0))
    if bright - dark < 4:
        return None
    return np.maximum(image - dark, 0) / (bright - dark)


def _shift(image, n):
    return image[np.clip(np.arange(_ROWS) + n, 0, _ROWS - 1)]


def _boundaries(image):
    tissue = np.clip((image - 0.1) / 0.2, 0, 1)
    above = np.cumsum(tissue, axis=0)
    soft = np.minimum(image, 0.45) / 0.45
    wide = cv2.blur(soft, (1, 5))
    rise = 0.5 * (_shift(soft, 1) - _shift(soft, -1)) + _shift(wide, 3) - _shift(wide, -3)
    top = _best_path(rise - 0.03 * above)
    depth = np.arange(_ROWS)[:, None] - top
    thickness = np.median(above[-1])
    fall = _shift(image, -2) - _shift(image, 2)
    score = (fall + 0.6 * _shift(image, -2)) * np.clip((depth / thickness - 0.15) / 0.25, 0, 1)
    bottom = _best_path(score - (depth < 2))
    return top, np.maximum(bottom, top)


def _best_path(score, stiffness=0.012):
    steps = np.arange(-_STEP, _STEP + 1)
    cost = (stiffness * steps**2).astype(np.float32)
    total = np.full((_COLUMNS, _ROWS + 2 * _STEP), -np.inf, np.float32)
    inside = total[:, _STEP:-_STEP]
    inside[:] = score.T
    reach = np.lib.stride_tricks.sliding_window_view(total, _ROWS, axis=1)
    costs = np.repeat(cost[:, None], _ROWS, axis=1)
    for column in range(1, _COLUMNS):
        inside[column] += np.maximum.reduce(reach[column - 1] - costs)
    path = [int(inside[-1].argmax())]
    for before in reach[-2::-1]:
        path.append(path[-1] + int((before[:, path[-1]] - cost).argmax()) - _STEP)
    return np.array(path[::-1], float)


_X = np.linspace(-1, 1, _COLUMNS)
_BASIS = np.polynomial.legendre.legvander(_X, 6)


def _baseline(bottom, thickness):
    ridge = np.diag([0, 0, 0, 0.3, 2, 6, 12])
    weights = np.ones(_COLUMNS)
    for _ in range(10):
        weighted = _BASIS.T * weights
        fit = _BASIS @ np.linalg.solve(weighted @ _BASIS + 0.2 * ridge, weighted @ bottom)
        error = (bottom - fit) / (0.03 * thickness + 1e-3)
        weights = np.where(error < 0, 0.25, 1) / np.hypot(1, error)
    return fit


def _is_layered(image, top, bottom):
    rows = np.arange(_ROWS)[:, None]
    inside = (rows >= top) & (rows <= bottom)
    return image[inside].mean() > 2.5 * image[~inside].mean()
