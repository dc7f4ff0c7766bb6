"""The paper's paired t-test, and Holm's correction."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hctnet_ray.evaluation.uncertainty import ROUNDING


def paired_t(differences: ArrayLike, test_to_train: float = 0.0) -> tuple[float, float]:
    """The t statistic and two-sided p of one difference per fold. NaN if they have no spread.

    Given the ratio of test to training samples, this is Nadeau and Bengio's corrected test.
    """
    values = np.asarray(differences, float)
    if len(values) < 2 or np.isnan(values).any():
        return np.nan, np.nan
    if abs(values.mean()) < ROUNDING:
        return 0.0, 1.0
    error = np.sqrt(values.var(ddof=1) * (1 / len(values) + test_to_train))
    if error < ROUNDING:  # the same difference in every fold leaves nothing to divide by
        return np.nan, np.nan
    t = float(values.mean() / error)
    return t, float(2 * special.stdtr(len(values) - 1, -abs(t)))


def holm(p: ArrayLike) -> np.ndarray:
    """Holm's adjusted p-values. A NaN stays, and does not count as a test."""
    values = np.array(p, float)
    order = np.argsort(values)[: np.isfinite(values).sum()]
    values[order] = np.minimum(np.maximum.accumulate(values[order] * np.arange(len(order), 0, -1)), 1)
    return values
