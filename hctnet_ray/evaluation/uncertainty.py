"""Intervals and tests that allow for both the sampling of patients and the variation between trainings.

A score is a mean over runs of fractions of counts. A jackknife over patients gives one variance, and the
spread of the trainings gives another. They are added, less what both contain. docs/statistics.md has the
formulas, and benchmarks/verdict.py measures the error rates.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from hctnet_ray.evaluation.metrics import divide
from hctnet_ray.evaluation.scans import Cells

ALPHA = 0.05
ROUNDING = 1e-9  # smaller differences and errors come from floating point alone
# Folds covary when one's test patients train another. No estimate of that is unbiased, so the variance
# is raised by this, over the number of patients outside a fold's test set. Chosen by simulation.
FOLD_COVARIANCE = 3

Interval = tuple[float, float]


@dataclass(frozen=True)
class Score:
    """A metric in each run, and where its error comes from. NaN if any run leaves it undefined."""

    cells: Cells
    runs: np.ndarray  # (runs,)
    pooled: float  # from the summed counts of all runs
    influence: np.ndarray  # (patients,) how far the mean falls when a patient is left out
    shares: np.ndarray  # (patients,) weights in the mean, which add up to 1
    tallies: np.ndarray  # (parts, patients) their mean numerators and denominators

    @property
    def trainings(self) -> np.ndarray:
        """The value of each of `cells.trainings`."""
        return np.bincount(self.cells.training_of_run, self.runs) / np.bincount(self.cells.training_of_run)

    @property
    def mean(self) -> float:
        return float(self.trainings.mean())


@dataclass(frozen=True)
class Difference:
    value: float
    interval: Interval
    p: float


def score(cells: Cells, numerators: np.ndarray, denominators: np.ndarray) -> Score:
    """The mean over terms and runs of fractions, from their (cells, terms) parts."""
    starts = np.searchsorted(cells.run, np.arange(len(cells.runs)))
    counts, totals = np.add.reduceat(numerators, starts), np.add.reduceat(denominators, starts)
    fractions, scales = divide(counts, totals), divide(cells.weights[:, None], totals)
    influence, shares = np.zeros((2, cells.patients))
    # Patients are measured against the mean of all runs, since a fold may hold a single one of a class.
    for term, centre in enumerate(cells.weights @ fractions):
        scale = scales[:, term][cells.run]
        credit, share = (
            np.bincount(cells.patient, part[:, term] * scale, cells.patients)
            for part in (numerators, denominators)
        )
        alone = share > 1 - ROUNDING  # without a class's only patient, nothing is known of it: say a half
        influence += np.where(alone, centre - 0.5, (credit - centre * share) / np.where(alone, 1, 1 - share))
        shares += share
    weights = cells.weights[cells.run]
    tallies = [
        np.bincount(cells.patient, part * weights, cells.patients)
        for part in (*numerators.T, *denominators.T)
    ]
    terms, pooled = totals.shape[1], divide(counts.sum(0), totals.sum(0)).mean()
    return Score(
        cells, fractions.mean(1), float(pooled), influence / terms, shares / terms, np.array(tallies)
    )


def average(scores: Sequence[Score]) -> Score:
    """The mean of several scores of the same runs."""
    parts = zip(*((s.runs, s.pooled, s.influence, s.shares) for s in scores), strict=True)
    runs, pooled, influence, shares = (np.mean(part, 0) for part in parts)
    return Score(scores[0].cells, runs, pooled, influence, shares, np.vstack([s.tallies for s in scores]))


def interval(score: Score) -> Interval:
    """The 95% interval of a score between 0 and 1."""
    mean, unseen = score.mean, _unseen(score.shares)
    low, high = mean * (1 - unseen), mean + (1 - mean) * unseen
    errors = _standard_errors(score.cells, score.influence, score.shares, [score.trainings])
    if errors and 0 < mean < 1:
        reach = _reach(errors) / (mean * (1 - mean))
        # A mean of small folds' precisions runs low. The pooled one does not, so both are covered.
        low = min(low, special.expit(special.logit(min(mean, score.pooled)) - reach))
        high = max(high, special.expit(special.logit(max(mean, score.pooled)) + reach))
    return float(low), float(high)


def difference(a: Score, b: Score) -> Difference:
    """`a` minus `b`, with its 95% interval and two-sided p. Both were scored on the same folds."""
    value = a.mean - b.mean if abs(a.mean - b.mean) > ROUNDING else 0.0
    shares = (a.shares + b.shares) / 2
    paired = a.cells.trainings == b.cells.trainings  # one hold-out can have other seeds for each entry
    trainings = [a.trainings - b.trainings] if paired else [a.trainings, b.trainings]
    if errors := _standard_errors(a.cells, a.influence - b.influence, shares, trainings):
        p = max(2 * special.stdtr(freedom, -abs(value) / error) for error, freedom in errors)
        reach = _reach(errors)
    elif value:  # every patient shows the same gap, which leaves the sign test
        p = min(2 * 0.5 ** _effective(shares), 1)
        reach = abs(value) * special.ndtri(ALPHA / 2) / min(special.ndtri(p / 2), -ROUNDING)
    else:
        p, reach = 1, _unseen(shares)
    # A gap that lies in a handful of patients has too little spread to judge by: they may all have
    # fallen one way by luck. No exact test could give a smaller p than that of so many coins.
    luck = min(2 * 0.5 ** np.count_nonzero((abs(a.tallies - b.tallies) > ROUNDING).any(0)), 1)
    p, reach = max(p, luck), max(reach, abs(value) * (luck >= ALPHA))
    return Difference(value, (float(max(value - reach, -1)), float(min(value + reach, 1))), float(p))


def _standard_errors(
    cells: Cells, influence: np.ndarray, shares: np.ndarray, trainings: Sequence[np.ndarray]
) -> list[tuple[float, float]]:
    """Standard errors with their degrees of freedom: from patients alone, and with trainings added.

    The second can be the smaller by luck when there are few folds, so the more cautious one decides.
    """
    count, tests = len(cells.trainings), cells.tests_of_patient
    untested = np.where(tests > 0, 1 - tests / count, 0)
    # The part of a patient's variance that shows in the spread of trainings: all of it if the patient
    # is tested once, none if by every training.
    shown = untested * count / np.maximum(tests * (count - 1), 1)
    rotating = np.count_nonzero(untested) / np.count_nonzero(tests)
    inflation = 1 + FOLD_COVARIANCE * rotating / untested.sum() if rotating else 1
    patient_freedom = max(_effective(shares) - 1, 1)
    spreads = [(values.var(ddof=1) / len(values), len(values) - 1) for values in trainings if len(values) > 1]
    errors = []
    for parts in (
        [(influence @ influence, patient_freedom)],
        [(influence**2 @ (1 - shown), patient_freedom), *spreads],
    ):
        if (variance := sum(part for part, _ in parts)) > ROUNDING**2:
            satterthwaite = variance**2 / sum(part**2 / freedom for part, freedom in parts)
            errors.append(((inflation * variance) ** 0.5, satterthwaite))
    return errors


def _reach(errors: Sequence[tuple[float, float]]) -> float:
    return max(special.stdtrit(freedom, 1 - ALPHA / 2) * error for error, freedom in errors)


def _effective(shares: np.ndarray) -> float:
    """Kish's number of equally weighted patients that would be worth as much."""
    return float(1 / (shares @ shares))


def _unseen(shares: np.ndarray) -> float:
    """The share of the population that a sample this small may have missed: Clopper–Pearson for none."""
    return 1 - (ALPHA / 2) ** (1 / _effective(shares))
