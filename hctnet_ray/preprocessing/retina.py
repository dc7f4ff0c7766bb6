"""Finding the retina in a B-scan.

Every scan is first brought to one small grid and to its own range of brightness, so no length or
grey level below belongs to a scanner. Each boundary is then the best path from left to right.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from .wedges import without_wedges

_ROWS, _COLUMNS = 248, 96
_ROW = np.arange(_ROWS, dtype=np.float32)[:, None]
_SMALLEST = 48  # pixels a side; below that, layers cannot be told from noise
_LARGEST = 16_384  # OpenCV cannot warp a band of twice that

_STEP = 9  # the most rows that a boundary climbs from one column to the next
_STEP_COST = np.repeat(0.012 * np.arange(-_STEP, _STEP + 1, dtype=np.float32)[:, None] ** 2, _ROWS, axis=1)

# The baseline is a parabola for free. Higher orders cost more and more: circle scans and myopic
# eyes need some, and drusen must get none.
_ACROSS = np.linspace(-1, 1, _COLUMNS)
_CURVES = np.polynomial.legendre.legvander(_ACROSS, 6)
_CURVE_COST = np.diag([0, 0, 0, 0.03, 0.2, 0.6, 1.2])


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
    if min(height, width) < _SMALLEST or max(height, width) > _LARGEST:
        return None
    if (image := _normalise(_shrink(scan))) is None:
        return None
    tissue_above = np.cumsum(np.clip((cv2.blur(image, (5, 5)) - 0.09) / 0.14, 0, 1), axis=0)
    top = _inner_surface(image, tissue_above)
    bottom = _pigment_epithelium(image, top, float(np.median(tissue_above[-1])))
    brightness = image[np.maximum(bottom.astype(int) - 2, 0), np.arange(_COLUMNS)]  # of the RPE
    if not _stands_out(image, top, bottom, float(brightness.mean())):
        return None
    # Where the RPE is in shadow or has left the frame, the path is a guess.
    trust = np.clip(brightness / (0.4 * np.quantile(brightness, 0.75) + 1e-6), 0.2, 1) ** 2
    baseline = _baseline(bottom, trust, float(np.median(bottom - top)))
    columns = (np.arange(width) + 0.5) * _COLUMNS / width - 0.5
    on_grid = (np.interp(columns, np.arange(_COLUMNS), rows) for rows in (top, bottom, baseline))
    return Retina(*((rows + 0.5) * height / _ROWS - 0.5 for rows in on_grid))


def _shrink(scan: np.ndarray) -> np.ndarray:
    height, width = scan.shape
    averaged = cv2.blur(scan, (width // _COLUMNS | 1, height // _ROWS | 1))
    small = cv2.resize(averaged, (_COLUMNS, _ROWS)).astype(np.float32)
    return cv2.GaussianBlur(small, (1, 7), 0, sigmaY=1.0)


def _normalise(image: np.ndarray) -> np.ndarray | None:
    """Brightness from 0 for the vitreous to 1 for the brightest layer; None for a blank image."""
    lit = image > 1  # not a wedge or padding
    if not lit.any():
        return None
    # In a noisy scan the vitreous is brighter than the depths, so it is measured where it lies. The
    # cap is for a retina that touches the top edge.
    upper = 0.7 * lit.argmax(axis=0) + 0.3 * cv2.blur(image, (5, 15)).argmax(axis=0)
    vitreous = image[lit & (upper >= _ROW)]
    dark = min(np.median(vitreous), np.quantile(image[lit], 0.6)) if len(vitreous) else 0
    bright = np.median(image.max(axis=0))
    if lit.mean() < 0.6 and dark > 0.25 * bright:  # the vitreous is black, and that was tissue
        dark = 0
    return np.maximum(image - dark, 0) / (bright - dark) if bright - dark > 4 else None


def _inner_surface(image: np.ndarray, tissue_above: np.ndarray) -> np.ndarray:
    """The first rise in brightness with a depth of tissue behind it, which a loose membrane lacks."""
    level = np.minimum(image / 0.33, 1)  # so that the bright outer layers make no stronger edge
    near, far = cv2.blur(level, (1, 5)), cv2.blur(level, (1, 15))
    rise = 0.5 * _change(level, 1) + _change(near, 3) + 0.7 * _change(far, 8)
    # Tissue above counts against an edge, but only so far: haze in the vitreous must not win.
    depth = _ROW - _best_path(rise - np.minimum(0.05 * tissue_above, 1.1))
    # That path may lie on haze or on the foot of the edge. The surface is the steepest rise just under it.
    steepness = _change(image, 1)
    path = _best_path(3 * steepness - 0.03 * depth - 9 * ((depth < 0) | (depth > 12)).astype(np.float32))
    rows = np.clip(path.astype(int) + np.arange(-1, 2)[:, None], 0, _ROWS - 1)
    slope = np.maximum(np.take_along_axis(steepness, rows, axis=0), 1e-3) ** 4
    return (np.sum(rows * slope, axis=0) / slope.sum(axis=0)).astype(np.float32)


def _pigment_epithelium(image: np.ndarray, top: np.ndarray, tissue_depth: float) -> np.ndarray:
    """The fall in brightness under a bright layer, too deep to be that of the nerve fibres."""
    depth = _ROW - top
    deep = np.clip((depth / max(tissue_depth, 1) - 0.15) / 0.3, 0, 1)
    fall = 0.6 * _below(image, -2) - _change(image, 2)
    return np.maximum(_best_path(fall * deep - (depth < 2)), top)


def _below(image: np.ndarray, rows: int) -> np.ndarray:
    return image[np.clip(np.arange(_ROWS) + rows, 0, _ROWS - 1)]


def _change(image: np.ndarray, rows: int) -> np.ndarray:
    return _below(image, rows) - _below(image, -rows)


def _best_path(score: np.ndarray) -> np.ndarray:
    """The row in each column that collects the most score, less the cost of its steps (Viterbi)."""
    padded = np.full((_COLUMNS, _ROWS + 2 * _STEP), -np.inf, np.float32)
    total = padded[:, _STEP:-_STEP]
    total[:] = score.T
    reach = np.lib.stride_tricks.sliding_window_view(padded, _ROWS, axis=1)  # (column, step, row)
    for column in range(1, _COLUMNS):
        total[column] += (reach[column - 1] - _STEP_COST).max(axis=0)
    path, cost = [int(total[-1].argmax())], _STEP_COST[:, 0]
    for before in reach[-2::-1]:
        path.append(path[-1] + int((before[:, path[-1]] - cost).argmax()) - _STEP)
    return np.array(path[::-1], np.float32)


def _stands_out(image: np.ndarray, top: np.ndarray, bottom: np.ndarray, rpe: float) -> bool:
    """Whether the paths enclose a bright band with darkness on both sides. Noise has best paths too."""
    if np.median(bottom - top) < 0.03 * _ROWS:
        return False
    inside = image[(top <= _ROW) & (bottom >= _ROW)].mean()
    above, beneath = image[top > _ROW], image[bottom < _ROW]
    if not (len(above) and len(beneath)):
        return False
    return bool(inside > above.mean() + 1.5 * above.std() and beneath.mean() < 0.9 * rpe)


def _baseline(bottom: np.ndarray, trust: np.ndarray, thickness: float) -> np.ndarray:
    """A stiff curve along the underside of `bottom`: disease lifts the RPE, and seldom lowers it."""
    weights = trust
    for stiffness in np.geomspace(100, 1, 12):  # a parabola first, so that it bridges a wide detachment
        weighted = _CURVES.T * weights
        curve = _CURVES @ np.linalg.solve(weighted @ _CURVES + stiffness * _CURVE_COST, weighted @ bottom)
        lift = (curve - bottom) / thickness
        # Lifted stretches hardly pull, except at the sides: a bridge needs both of its ends.
        pull = 0.25 / (1 + (lift / 0.3) ** 2) + _ACROSS**8
        weights = trust * np.where(lift > 0, pull, 1) / np.hypot(1, lift / 0.03)
    return curve
