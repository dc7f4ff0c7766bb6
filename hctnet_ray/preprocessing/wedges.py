"""The white wedges that a scanner leaves at the border when it aligns a scan to an earlier one."""

import cv2
import numpy as np

_WHITE = 230  # JPEG and added noise both pull a wedge below 255
_FRINGE = 2  # pixels of interpolation and ringing along a wedge's edge


def without_wedges(scan: np.ndarray) -> np.ndarray:
    """The scan, black wherever white runs in from its top or bottom edge.

    Slivers along the sides reach a corner, so they go too. Saturated tissue has dark rows above
    and below it, so it stays.
    """
    if max(scan[0].max(), scan[-1].max()) < _WHITE:
        return scan
    white = cv2.transpose(cv2.medianBlur(scan, 3)) >= _WHITE
    height = len(scan)
    rows = np.arange(height, dtype=np.min_scalar_type(height))[:, None]
    first, last = _run(white), height - _run(white[:, ::-1])
    return scan * ((rows >= first.astype(rows.dtype)) & (rows < last.astype(rows.dtype)))


def _run(white: np.ndarray) -> np.ndarray:
    """How far white reaches from the start of each line, fringe included."""
    length = white.shape[1]
    run = white.argmin(axis=1)
    run[white[:, 0] & (run == 0)] = length
    run = np.where(run > 0, np.minimum(run + _FRINGE, length), 0).astype(np.float32)
    return cv2.dilate(run, np.ones((2 * _FRINGE + 1, 1), np.uint8)).ravel()
