"""The metrics of a confusion matrix: equations 7–12 of the HCTNet paper, specificity and F1.

Each is a fraction of counts, or a mean of one fraction per class. A fraction of nothing is NaN, and so is
a mean that includes one.
"""

import numpy as np
from numpy.typing import ArrayLike

OVERALL = ("oa", "os", "op")
PER_CLASS = ("accuracy", "sensitivity", "precision", "specificity", "f1")

Fraction = tuple[np.ndarray, np.ndarray]  # numerators and denominators, (..., terms)


def confusion(labels: ArrayLike, predictions: ArrayLike, classes: int) -> np.ndarray:
    """Counts of class indices, with the true class in rows and the predicted class in columns."""
    pairs = np.asarray(labels, np.intp), np.asarray(predictions, np.intp)
    cells = np.ravel_multi_index(pairs, (classes, classes))
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def overall(confusion: ArrayLike) -> dict[str, float]:
    """Overall accuracy, sensitivity and precision.

    >>> overall([[3, 1], [0, 4]])
    {'oa': 0.875, 'os': 0.875, 'op': 0.9}
    """
    margins = _margins(confusion)
    return {name: float(divide(*fraction(name, *margins)).mean()) for name in OVERALL}


def per_class(confusion: ArrayLike) -> dict[str, np.ndarray]:
    """The metrics of each class against the rest."""
    margins = _margins(confusion)
    return {name: divide(*fraction(name, *margins)) for name in PER_CLASS}


def fraction(metric: str, hits: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> Fraction:
    """The terms of a metric, from (..., classes) counts of correct, true and predicted labels."""
    match metric:
        case "sensitivity" | "os":
            return hits, actual
        case "precision" | "op":
            return hits, predicted
        case "f1":
            return 2 * hits, actual + predicted
    total = actual.sum(-1, keepdims=True)
    if metric == "oa":
        return hits.sum(-1, keepdims=True), total
    rejections = total - actual - predicted + hits
    return {
        "accuracy": (hits + rejections, np.broadcast_to(total, hits.shape)),
        "specificity": (rejections, total - actual),
    }[metric]


def divide(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return numerators / np.where(denominators > 0, denominators, np.nan)


def _margins(confusion: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counts = np.asarray(confusion)
    return counts.diagonal(), counts.sum(1), counts.sum(0)
