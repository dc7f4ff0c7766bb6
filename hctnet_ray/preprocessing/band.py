"""The band around the retina that a network is shown."""

from dataclasses import dataclass

import cv2
import numpy as np

from .retina import Retina

_USUAL = 0.24  # of a scan's height: room above the baseline for a healthy retina in a 2 mm window
_CHOROID = 0.22  # of the band: what lies under the baseline


@dataclass(frozen=True)
class Band:
    """A strip of constant depth that follows the retina's baseline."""

    start: np.ndarray
    """Its first row in each column of the scan."""
    depth: int

    @classmethod
    def around(cls, retina: Retina, height: int) -> "Band":
        """The band for a scan of this height.

        Retinas of ordinary thickness share one scale, so a thick one looks thick. The band leaves
        that scale only to hold a swelling, or to suit a window of quite another depth.
        """
        rise = retina.baseline - retina.top
        typical = np.median(rise)
        usual = np.clip(_USUAL * height, 1.3 * typical, 2.6 * typical)
        above = max(usual, 1.06 * np.quantile(rise, 0.99))
        return cls((retina.baseline - above).astype(np.float32), max(round(above / (1 - _CHOROID)), 1))

    def cut(self, scan: np.ndarray) -> np.ndarray:
        """The band, straightened: (depth, the scan's width), black where it leaves the scan."""
        return _slide(scan, self.start, self.depth)

    def paste(self, values: np.ndarray, height: int) -> np.ndarray:
        """The inverse of `cut`, zero outside the band."""
        return _slide(values, -self.start, height)


def _slide(image: np.ndarray, start: np.ndarray, depth: int) -> np.ndarray:
    columns = np.tile(np.arange(len(start), dtype=np.float32), (depth, 1))
    rows = np.arange(depth, dtype=np.float32)[:, None] + start
    return cv2.remap(image, columns, rows, cv2.INTER_LINEAR)
