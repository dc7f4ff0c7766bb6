"""Intervals and tests that allow for both the sampling of patients and the variation between trainings.

A score is a mean over runs of fractions of counts. Its error splits into one residual for each training
and patient. Patients and trainings are then two crossed sets of clusters: the variance is that of the
patients' totals, plus whatever the trainings' totals vary beyond what their test patients explain.
docs/statistics.md has the formulas, and benchmarks/verdict.py measures the error rates.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from hctnet_ray.evaluation.metrics import divide
from hctnet_ray.evaluation.scans import Cells

ALPHA = 0.05
ROUNDING = 1e-12  # smaller differences and errors come from floating point alone

Interval = tuple[float, float]


@dataclass(frozen=True)
class Score:
    """A metric in each run, and where its error comes from. NaN if any run leaves it undefined."""

    mean: float
    runs: np.ndarray  # (runs,)
    trainings: dict[int, float]  # by fold or, in a single hold-out, by repeat
    residuals: np.ndarray  # (trainings, patients)
    shares: np.ndarray  # (patients,) weights in the mean, which add up to 1


@dataclass(frozen=True)
class Difference:
    value: float
    interval: Interval
    p: float


def score(cells: Cells, numerators: np.ndarray, denominators: np.ndarray) -> Score:
    """The mean over terms and runs of fractions, from their (cells, terms) parts."""
    starts = np.searchsorted(cells.run, np.arange(len(cells.runs)))
    totals = np.add.reduceat(denominators, starts)
    fractions = divide(np.add.reduceat(numerators, starts), totals)
    centres = cells.weights @ fractions
    scales = divide(cells.weights[:, None], totals)
    position = cells.training_of_run[cells.run] * cells.patients + cells.patient
    residuals, shares = np.zeros(len(position)), np.zeros(cells.patients)
    for term, centre in enumerate(centres):
        scale = scales[:, term][cells.run]
        share = np.bincount(cells.patient, denominators[:, term] * scale, cells.patients)
        # Centred on the mean of all runs, since a fold may hold a single patient of a class. A patient
        # pulls that mean towards itself by its share, which the square root makes up for.
        leverage = np.sqrt(np.maximum(1 - share, ROUNDING))[cells.patient]
        residuals += (numerators[:, term] - centre * denominators[:, term]) * scale / leverage
        shares += share
    terms, count, runs = len(centres), len(cells.trainings), fractions.mean(1)
    trainings = np.bincount(cells.training_of_run, runs) / np.bincount(cells.training_of_run)
    return Score(
        float(trainings.mean()),
        runs,
        dict(zip(cells.trainings, trainings.tolist(), strict=True)),
        np.bincount(position, residuals / terms, count * cells.patients).reshape(count, -1),
        shares / terms,
    )


def average(scores: list[Score]) -> Score:
    """The mean of several scores of the same runs."""
    trainings = np.mean([_values(score) for score in scores], 0)
    return Score(
        float(trainings.mean()),
        np.mean([score.runs for score in scores], 0),
        dict(zip(scores[0].trainings, trainings.tolist(), strict=True)),
        np.mean([score.residuals for score in scores], 0),
        np.mean([score.shares for score in scores], 0),
    )


def interval(score: Score) -> Interval:
    """The 95% interval of a score between 0 and 1."""
    mean = score.mean
    error, freedom = _standard_error([(_values(score), score.residuals)], score.shares)
    unseen = _unseen(score.shares)
    low, high = mean * (1 - unseen), mean + (1 - mean) * unseen
    if error > ROUNDING and 0 < mean < 1:
        reach = special.stdtrit(freedom, 1 - ALPHA / 2) * error / (mean * (1 - mean))
        low = min(low, special.expit(special.logit(mean) - reach))
        high = max(high, special.expit(special.logit(mean) + reach))
    return float(low), float(high)


def difference(a: Score, b: Score) -> Difference:
    """`a` minus `b`, with its 95% interval and two-sided p. Both were scored on the same folds."""
    value = a.mean - b.mean if abs(a.mean - b.mean) > ROUNDING else 0.0
    shares = (a.shares + b.shares) / 2
    if a.trainings.keys() == b.trainings.keys():
        parts = [(_values(a) - _values(b), a.residuals - b.residuals)]
    else:  # one hold-out with different seeds, which cannot be paired
        parts = [(_values(a), a.residuals), (-_values(b), -b.residuals)]
    error, freedom = _standard_error(parts, shares)
    if error > ROUNDING:
        reach = special.stdtrit(freedom, 1 - ALPHA / 2) * error
        p = 2 * special.stdtr(freedom, -abs(value) / error)
    else:
        reach = _unseen(shares) * (1 + abs(value))
        p = 2 * 0.5 ** (1 / (shares @ shares)) if value else 1.0
    return Difference(value, (float(max(value - reach, -1)), float(min(value + reach, 1))), float(min(p, 1)))


def _values(score: Score) -> np.ndarray:
    return np.array(list(score.trainings.values()))


def _unseen(shares: np.ndarray) -> float:
    return float(1 - (ALPHA / 2) ** (shares @ shares))


def _standard_error(parts: list[tuple[np.ndarray, np.ndarray]], shares: np.ndarray) -> tuple[float, float]:
    totals = sum(residuals.sum(0) for _, residuals in parts)
    variance = float(np.square(totals).sum())
    noise = variance**2 / max(1 / (shares @ shares) - 1, 1)
    for values, residuals in parts:
        if (count := len(values)) > 1:
            between = values.var(ddof=1) / count
            explained = count * residuals.var(0, ddof=1).sum()
            if between > explained:
                variance += between - explained
                noise += (between - explained) ** 2 / (count - 1)
    return variance**0.5, max(variance**2 / noise, 1) if noise else 1.0
