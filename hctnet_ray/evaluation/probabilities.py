"""What class probabilities add: ROC curves, their areas, and calibration."""

from dataclasses import dataclass, replace

import numpy as np

from hctnet_ray.evaluation.metrics import divide
from hctnet_ray.evaluation.scans import ScoredScans
from hctnet_ray.evaluation.uncertainty import Score, score

BINS = 15
# Squares, so that the points are densest where a good classifier's curve bends.
FALSE_POSITIVE_RATES = np.linspace(0, 1, 201) ** 2


@dataclass(frozen=True)
class Roc:
    """One class against the rest, averaged over runs at fixed false-positive rates."""

    fpr: np.ndarray
    tpr: np.ndarray


@dataclass(frozen=True)
class Reliability:
    """The rows of all runs, in those bins of the highest probability that are not empty."""

    confidence: np.ndarray
    accuracy: np.ndarray
    count: np.ndarray


def discrimination(scans: ScoredScans, probability: np.ndarray, positive: int) -> tuple[Score, Roc | None]:
    """AUC and ROC of one class, from its (rows,) probabilities.

    A scan's placement is the share of the other side that it is ranked correctly against. The mean
    placement of either side is the AUC, and both sides add to its error (DeLong's method).
    """
    is_positive = scans.label == positive
    placements, curves = np.zeros(len(probability)), []
    for rows in scans.rows_by_run():
        side = is_positive[rows]
        if side.all() or not side.any():
            placements[rows] = np.nan
            continue
        rank = np.unique(-probability[rows], return_inverse=True)[1]
        fpr, tpr = (np.append(0, np.bincount(rank, mask).cumsum() / mask.sum()) for mask in (~side, side))
        placements[rows] = np.where(side, 2 - fpr[rank] - fpr[rank + 1], tpr[rank] + tpr[rank + 1]) / 2
        curves.append(np.interp(FALSE_POSITIVE_RATES, fpr, tpr))
    position, size = scans.cell * 2 + is_positive, len(scans.cells.run) * 2
    sums, counts = (np.bincount(position, weights, size).reshape(-1, 2) for weights in (placements, None))
    sides = score(scans.cells, sums, counts)
    auc = replace(sides, influence=2 * sides.influence)
    if np.isnan(auc.mean):
        return auc, None
    return auc, Roc(np.append(0, FALSE_POSITIVE_RATES), np.append(0, scans.cells.weights @ curves))


def calibration(scans: ScoredScans, probabilities: np.ndarray) -> tuple[np.ndarray, Reliability]:
    """Each run's expected calibration error, over equal bins of the highest probability."""
    top = probabilities.argmax(1)
    confidence = probabilities[np.arange(len(top)), top]
    bins = np.clip(np.ceil(confidence * BINS).astype(int) - 1, 0, BINS - 1)
    position, size = scans.cells.run[scans.cell] * BINS + bins, len(scans.cells.runs) * BINS
    claimed, right, count = (
        np.bincount(position, weights, size).reshape(-1, BINS)
        for weights in (confidence, top == scans.label, None)
    )
    pooled = count.sum(0)
    points = divide(claimed.sum(0), pooled), divide(right.sum(0), pooled), pooled
    return np.abs(claimed - right).sum(1) / count.sum(1), Reliability(*(each[pooled > 0] for each in points))
