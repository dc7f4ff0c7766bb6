"""False positives, coverage and power of candidate tests, in seeded synthetic studies.

    python benchmarks/verdict.py [--seed 1] [--studies 2000] [--csv FILE]

Nearest-mean classifiers are fitted on the folds of each study. Two are equally good, since their features
are drawn alike, and a third has weaker features. docs/statistics.md holds the results.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from hctnet_ray.evaluation import metrics, uncertainty
from hctnet_ray.evaluation.scans import Cells, ScoredScans
from hctnet_ray.evaluation.scores import overall_scores
from hctnet_ray.evaluation.uncertainty import ALPHA

PREVALENCE = np.array([20, 14, 11]) / 45
CLASSES, FEATURES = 3, 6
SEPARATION = 2.2  # of a class mean from the origin, in deviations of a feature
WITHIN_PATIENT = 0.5  # correlation of a feature between one patient's scans
BETWEEN_LEARNERS = 0.5  # correlation between the learners' features, so that they share hard cases
SEED_NOISE = 0.4  # deviation that a training adds to each coordinate of its class means
RESAMPLES = 200
FRESH_SCANS = 450  # for each study, from new patients; their mean score over all studies is the truth


@dataclass(frozen=True)
class Design:
    """Patients are dealt into parts. Each run trains on some parts and tests on others."""

    name: str
    parts: int
    runs: dict[tuple[int, int], tuple[list[int], list[int]]]  # (fold, repeat) → train parts, test parts


def rotation(train: int, test: int) -> Design:
    count = train + 1 + test
    orders = [np.roll(np.arange(count), fold).tolist() for fold in range(count)]
    runs = {(fold, 0): (order[:train], order[-test:]) for fold, order in enumerate(orders)}
    return Design(f"{train}:1:{test}", count, runs)


def repeated_hold_out(seeds: int) -> Design:
    return Design(f"hold-out, {seeds} seeds", 5, {(0, seed): ([0, 1, 2], [4]) for seed in range(seeds)})


DESIGNS = (
    rotation(1, 8),
    rotation(3, 1),
    rotation(8, 1),
    repeated_hold_out(5),
    repeated_hold_out(3),
    Design("hold-out, 4 folds", 5, {(k, 0): ([j for j in range(4) if j != k], [4]) for k in range(4)}),
)


@dataclass(frozen=True)
class Cohort:
    patients: int
    median_scans: float
    weakness: float  # the share of the separation that the third learner lacks


COHORTS = (Cohort(45, 12, 0.3), Cohort(2000, 2, 0.07))


def draw_features(label: np.ndarray, patient: np.ndarray, weakness: float, rng: np.random.Generator):
    """(learners, scans, features), given each scan's class and patient."""
    of_patients = rng.standard_normal((4, patient.max() + 1, FEATURES), np.float32)[:, patient]
    of_scans = rng.standard_normal((4, len(patient), FEATURES), np.float32)
    noise = WITHIN_PATIENT**0.5 * of_patients + (1 - WITHIN_PATIENT) ** 0.5 * of_scans
    features = BETWEEN_LEARNERS**0.5 * noise[0] + (1 - BETWEEN_LEARNERS) ** 0.5 * noise[1:]
    features[:, np.arange(len(label)), label] += SEPARATION * np.array([[1], [1], [1 - weakness]])
    return features


def nearest_mean(means: np.ndarray, features: np.ndarray) -> np.ndarray:
    return (features @ means.mT - (means**2).sum(-1)[..., None, :] / 2).argmax(-1)


def run_study(
    design: Design, cohort: Cohort, noisy: bool, rng: np.random.Generator
) -> tuple[list[ScoredScans], np.ndarray]:
    """Three learners' test predictions, and their (learners, metrics) scores on new patients."""
    diagnosis = np.searchsorted(PREVALENCE.cumsum(), (np.arange(cohort.patients) + 0.5) / cohort.patients)
    part = np.arange(cohort.patients) % design.parts  # stratified, since patients are in order of class
    sizes = np.ceil(rng.lognormal(np.log(cohort.median_scans), 1, cohort.patients)).astype(int)
    patient = np.repeat(np.arange(cohort.patients), sizes)
    label = diagnosis[patient]
    features = draw_features(label, patient, cohort.weakness, rng)
    members = [np.flatnonzero(part[patient] == index) for index in range(design.parts)]
    one_hot = np.eye(CLASSES, dtype=np.float32)[label]
    sums = np.array([one_hot[rows].T @ features[:, rows] for rows in members])
    counts = np.array([one_hot[rows].sum(0) for rows in members])
    tested, predictions, models = [], [], []
    for train, test in design.runs.values():
        means = sums[train].sum(0) / counts[train].sum(0)[:, None]
        models.append(means + noisy * SEED_NOISE * rng.standard_normal(means.shape, np.float32))
        tested.append(np.concatenate([members[index] for index in test]))
        predictions.append(nearest_mean(models[-1], features.take(tested[-1], 1)))
    rows, run = np.concatenate(tested), np.repeat(np.arange(len(tested)), list(map(len, tested)))
    starts = np.diff(run * cohort.patients + patient[rows], prepend=-1) != 0
    cells = Cells(tuple(design.runs), cohort.patients, run[starts], patient[rows][starts])
    cell, truth = starts.cumsum() - 1, label[rows]
    scans = [ScoredScans(cells, cell, truth, guess, CLASSES) for guess in np.hstack(predictions)]

    fresh = np.repeat(np.arange(CLASSES), np.round(PREVALENCE * FRESH_SCANS).astype(int))
    new = draw_features(fresh, np.arange(len(fresh)), cohort.weakness, rng)
    guesses = nearest_mean(np.array(models), new).swapaxes(0, 1).reshape(3, len(models), -1)
    offsets = np.arange(3 * len(models)).reshape(3, -1, 1) * CLASSES**2
    tables = np.bincount((offsets + fresh * CLASSES + guesses).ravel(), minlength=offsets.size * CLASSES**2)
    tables = tables.reshape(3, -1, CLASSES, CLASSES)
    return scans, _overall(tables.diagonal(0, 2, 3), tables.sum(3), tables.sum(2)).mean(1)


def _overall(*margins: np.ndarray) -> np.ndarray:
    return np.stack([metrics.divide(*metrics.fraction(m, *margins)).mean(-1) for m in metrics.OVERALL], -1)


@cache
def _draws(count: int) -> np.ndarray:
    """How often each resample takes each item. The items are new in every study, so one set serves all."""
    return np.random.default_rng(count).multinomial(count, [1 / count] * count, RESAMPLES).astype(np.float32)


def bootstrap_errors(scans: list[ScoredScans]) -> Iterator[np.ndarray]:
    """(contrasts, metrics) standard errors from resampling patients, then from resampling runs too."""
    cells = scans[0].cells
    tested, patient = np.unique(cells.patient, return_inverse=True)
    counts = np.zeros((len(tested), 3, len(scans), len(cells.runs), CLASSES), np.float32)
    counts[patient, :, :, cells.run] = np.array([each.margins for each in scans]).transpose(2, 1, 0, 3)
    totals = (_draws(len(tested)) @ counts.reshape(len(tested), -1)).reshape(RESAMPLES, *counts.shape[1:])
    margins = totals.transpose(1, 2, 4, 3, 0).copy().swapaxes(2, 4)  # classes are slowest in memory
    for runs in (np.ones((RESAMPLES, len(cells.runs))), _draws(len(cells.runs))):
        means = []
        for metric in metrics.OVERALL:
            values = metrics.divide(*metrics.fraction(metric, *margins))  # learner, resample, run, term
            weights = runs[..., None] * np.isfinite(values)  # a resample can empty a class in a fold
            means.append(metrics.divide((np.nan_to_num(values) * weights).sum(2), weights.sum(2)).mean(-1))
        a, equal, weak = np.stack(means, -1)
        yield np.nanstd([a, a - equal, a - weak], 1, ddof=1)


def intervals(design: Design, scans: list[ScoredScans]) -> dict[str, np.ndarray]:
    """Each candidate's (contrasts, metrics, 2) intervals: of a score, a null difference and a real one."""
    a, equal, weak = (list(overall_scores(each).values()) for each in scans)
    runs = np.array([[score.runs for score in learner] for learner in (a, equal, weak)])
    runs[1:] = runs[0] - runs[1:]
    count, (train, test) = len(design.runs), next(iter(design.runs.values()))
    t, z = special.stdtrit(count - 1, 1 - ALPHA / 2), special.ndtri(1 - ALPHA / 2)
    patients, patients_and_folds = bootstrap_errors(scans)
    reaches = {
        "paired t": t * runs.std(2, ddof=1) * (1 / count) ** 0.5,
        "Nadeau–Bengio": t * runs.std(2, ddof=1) * (1 / count + len(test) / len(train)) ** 0.5,
        "patient bootstrap": z * patients,
        "patient-and-fold bootstrap": z * patients_and_folds,
    }
    found = {name: runs.mean(2)[..., None] + reach[..., None] * [-1, 1] for name, reach in reaches.items()}
    ours = np.full((3, len(a), 2), np.nan)
    for metric, scores in enumerate(zip(a, equal, weak, strict=True)):
        if np.isfinite(runs[:, metric]).all():
            ours[0, metric] = uncertainty.interval(scores[0])
            ours[1:, metric] = [uncertainty.difference(scores[0], other).interval for other in scores[1:]]
    return found | {"hctnet": ours}


def simulate(design: Design, cohort: Cohort, noisy: bool, studies: int, seed: int) -> pd.DataFrame:
    """Rates in percent, for each candidate and metric, over the studies in which the metric is defined.

    Each test rejects exactly when its interval for the difference leaves out zero.
    """
    rng = np.random.default_rng([seed, DESIGNS.index(design), cohort.patients, noisy])
    found, truths = [], []
    for _ in range(studies):
        scans, truth = run_study(design, cohort, noisy, rng)
        found.append(intervals(design, scans))
        truths.append(truth)
    a, equal, weak = np.nanmean(truths, 0)
    truth = np.array([(a + equal) / 2, np.zeros_like(a), (a + equal) / 2 - weak])
    rows = []
    for name, (index, metric) in product(found[0], enumerate(metrics.OVERALL)):
        bounds = np.array([study[name][:, index] for study in found])
        low, high = bounds[np.isfinite(bounds).all((1, 2))].T
        covered = ((low <= truth[:, [index]]) & (truth[:, [index]] <= high)).mean(1) * 100
        rows.append(
            {
                "design": design.name,
                "patients": cohort.patients,
                "seed_noise": noisy,
                "test": name,
                "metric": metric,
                "studies": low.shape[1],
                "false_positives": 100 - covered[1],
                "coverage": covered[0],
                "difference_coverage": covered[2],
                "power": (low[2] > 0).mean() * 100,
            }
        )
    return pd.DataFrame(rows)


def worst(rates: pd.DataFrame, by: list[str]) -> str:
    rules = {"false_positives": "max", "coverage": "min", "difference_coverage": "min", "power": "mean"}
    return rates.groupby(by, sort=False).agg(rules).round(1).to_string()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--studies", type=int, default=2000, help="for each scenario")
    parser.add_argument("--csv", help="where to write every rate")
    arguments = parser.parse_args()
    scenarios = product(DESIGNS, COHORTS, (False, True))
    rates = pd.concat(simulate(*scenario, arguments.studies, arguments.seed) for scenario in scenarios)
    if arguments.csv:
        rates.round(2).to_csv(arguments.csv, index=False)
    print("The worst error rates over OA, OS and OP, and the mean power, in percent", end="\n\n")
    print(worst(rates, ["design", "patients", "seed_noise", "test"]), worst(rates, ["test"]), sep="\n\n")


if __name__ == "__main__":
    main()
