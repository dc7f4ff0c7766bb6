"""How far a scan lies from those that a model trained on.

The measure is a Mahalanobis distance between plain statistics of the picture, not between learned features:
a classifier learns to ignore whatever does not tell its classes apart, and is often sure of a photograph.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from safetensors.numpy import load_file, save_file

from hctnet_ray.files import replacing
from hctnet_ray.methods.interface import Inputs

FILE = "familiarity.safetensors"
MOST_ROWS = 2000
MARGIN = 3.25  # times the usual distance; a few validation scans give a median, but no tail


@dataclass(frozen=True)
class Familiarity:
    mean: np.ndarray
    whitening: np.ndarray
    limit: float

    @classmethod
    def fit(cls, inputs: Inputs, train: np.ndarray, validation: np.ndarray, before: Sequence[Self]) -> Self:
        """A refit has no validation rows, and takes its limit from the folds `before` it."""
        looks = _appearance(inputs, _spread(train))
        known = np.ma.masked_invalid(looks)
        mean, scale = known.mean(0).filled(0), np.maximum(known.std(0).filled(1), 1e-3)
        standard = np.nan_to_num((looks - mean) / scale)
        variances, axes = np.linalg.eigh(standard.T @ standard / len(looks))
        ridge = 0.03 + 0.05 * len(mean) / len(looks)
        whitening = np.ascontiguousarray(axes / np.sqrt(variances + ridge) / scale[:, None])
        if before:
            return cls(mean, whitening, float(np.median([fold.limit for fold in before])))
        distances = cls(mean, whitening, 1).strangeness(inputs, _spread(validation))
        limit = max(MARGIN * np.median(distances), np.quantile(distances, 0.99, method="lower"), 1)
        return cls(mean, whitening, float(limit))

    def strangeness(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        """Above 1, a scan is unlike the training data."""
        offsets = np.nan_to_num(_appearance(inputs, rows) - self.mean)
        return np.linalg.norm(offsets @ self.whitening, axis=1) / self.limit

    def write(self, folder: Path) -> None:
        with replacing(folder / FILE) as temporary:
            save_file(vars(self) | {"limit": np.array([self.limit])}, temporary)

    @classmethod
    def read(cls, folder: Path) -> Self:
        arrays = load_file(folder / FILE)
        return cls(arrays["mean"], arrays["whitening"], arrays["limit"].item())


def _spread(rows: np.ndarray) -> np.ndarray:
    return rows[:: -(-len(rows) // MOST_ROWS)]


def _appearance(inputs: Inputs, rows: np.ndarray) -> np.ndarray:
    """Of the network's input or, without one, the texture descriptors, which every scan has."""
    if inputs.scans is not None:
        return _statistics([inputs.scans[row] for row in rows])
    from hctnet_ray.features.thickness import PREFIX

    assert inputs.features is not None
    names = [name for name in inputs.features if not name.startswith((PREFIX, "age_", "sex_"))]
    return inputs.features.iloc[rows][sorted(names)].to_numpy(float)


def _statistics(scans: Sequence[np.ndarray]) -> np.ndarray:
    """Grey levels, the brightness of bands and columns, and edges along each axis at four scales."""
    small = np.stack(
        [cv2.resize(scan, (64, 48), interpolation=cv2.INTER_AREA) for scan in scans], dtype=np.float32
    )
    levels = np.quantile(np.sort(small.reshape(len(small), -1)), [0.05, 0.25, 0.5, 0.75, 0.95], axis=1).T
    bands, columns = small.reshape(len(small), 6, -1).mean(2), small.reshape(-1, 48, 4, 16).mean((1, 3))
    edges = []
    for _ in range(4):
        edges += [np.abs(np.diff(small, axis=axis)).mean((1, 2)) for axis in (1, 2)]
        small = np.stack(list(map(cv2.pyrDown, small)))
    return np.log(np.hstack([8 + levels, 8 + bands, 8 + columns, 0.5 + np.transpose(edges)]))
