"""Every figure of one prediction table. An undefined value is None."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hctnet_ray.evaluation import metrics
from hctnet_ray.evaluation.probabilities import Reliability, Roc, calibration, discrimination
from hctnet_ray.evaluation.scans import Cells, Run, ScoredScans
from hctnet_ray.evaluation.uncertainty import Interval, Score, average, interval, score

BINARY = ("sensitivity", "specificity", "f1", "accuracy", "auc")  # of the positive class


@dataclass(frozen=True)
class Estimate:
    mean: float | None = None  # None unless every fold has a value
    sd: float | None = None  # over folds or, in a single hold-out, over repeats
    ci: Interval | None = None
    folds: tuple[float | None, ...] = ()  # in the order of `Scores.folds`; a fold's repeats are averaged

    def to_json(self) -> dict[str, Any]:
        return {"mean": self.mean, "sd": self.sd, "ci": self.ci and list(self.ci), "folds": list(self.folds)}


@dataclass(frozen=True)
class PatientScores:
    """One prediction per patient, for the patients whose scans share a label."""

    metrics: Mapping[str, Estimate]  # oa, os, op
    patients: int
    left_out: int  # patients with several labels


@dataclass(frozen=True)
class Scores:
    folds: tuple[int, ...]  # of the study, finished or not
    runs: tuple[Run, ...]  # (fold, repeat) of this entry's finished runs
    missing: tuple[Run, ...]
    patients: int  # distinct ones, like `scans`
    scans: int
    metrics: Mapping[str, Estimate]  # oa, os, op; specificity, f1 and auc as means over classes; ece
    per_class: Mapping[str, Mapping[str, Estimate]]  # class → `metrics.PER_CLASS` and auc
    binary: Mapping[str, Estimate] | None = None  # `BINARY`, in a two-class study
    by_patient: PatientScores | None = None
    confusions: Mapping[int, np.ndarray] = field(default_factory=dict)  # by fold, summed over repeats
    roc: Mapping[str, Roc] = field(default_factory=dict)  # by class; empty without probabilities
    reliability: Reliability | None = None

    def to_json(self) -> dict[str, Any]:
        by_patient = self.by_patient and {
            **_json(self.by_patient.metrics),
            "patients": self.by_patient.patients,
            "left_out": self.by_patient.left_out,
        }
        return {
            **_json(self.metrics),
            "per_class": {name: _json(estimates) for name, estimates in self.per_class.items()},
            "binary": self.binary and _json(self.binary),
            "by_patient": by_patient,
            "confusions": [self.confusions[f].tolist() if f in self.confusions else None for f in self.folds],
            "patients": self.patients,
            "scans": self.scans,
            "runs": [list(run) for run in self.runs],
            "missing": [list(run) for run in self.missing],
        }


def overall_scores(scans: ScoredScans) -> dict[str, Score]:
    return {name: score(scans.cells, *metrics.fraction(name, *scans.margins)) for name in metrics.OVERALL}


def describe(
    scans: ScoredScans | None,
    classes: Sequence[str],
    positive: str | None,
    folds: tuple[int, ...],
    failed: Sequence[Run] = (),
) -> Scores:
    """Score an entry, which has no `scans` if none of its runs finished."""
    runs = scans.cells.runs if scans else ()
    accounted = {fold for fold, _ in (*runs, *failed)}
    missing = {*failed, *((fold, 0) for fold in folds if fold not in accounted)} - set(runs)
    undefined = Estimate(folds=(None,) * len(folds))
    overall = dict.fromkeys((*metrics.OVERALL, "specificity", "f1", "auc", "ece"), undefined)
    per_class = {name: dict.fromkeys((*metrics.PER_CLASS, "auc"), undefined) for name in classes}
    scores = Scores(folds, runs, tuple(sorted(missing)), 0, 0, overall, per_class)
    if scans:
        scores = _with_counts(scores, scans)
        if scans.probabilities is not None:
            scores = _with_probabilities(scores, scans, scans.probabilities)
    if positive is None:
        return scores
    return replace(scores, binary={name: scores.per_class[positive][name] for name in BINARY})


def defined(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _with_counts(scores: Scores, scans: ScoredScans) -> Scores:
    cells, overall = scans.cells, dict(scores.metrics)
    per_class = {name: dict(estimates) for name, estimates in scores.per_class.items()}
    for metric in (*metrics.OVERALL, "specificity", "f1"):
        overall[metric] = _estimate(
            score(cells, *metrics.fraction(metric, *scans.margins)), cells, scores.folds
        )
    for metric in metrics.PER_CLASS:
        numerators, denominators = metrics.fraction(metric, *scans.margins)
        for index, estimates in enumerate(per_class.values()):
            term = score(cells, numerators[:, [index]], denominators[:, [index]])
            estimates[metric] = _estimate(term, cells, scores.folds)
    confusions: dict[int, np.ndarray] = {}
    for (fold, _), rows in zip(cells.runs, scans.rows_by_run(), strict=True):
        counts = metrics.confusion(scans.label[rows], scans.prediction[rows], scans.classes)
        confusions[fold] = confusions.get(fold, 0) + counts
    patients, by_patient = int(np.count_nonzero(cells.tests_of_patient)), None
    if voted := scans.by_patient():
        kept = len(np.unique(voted.cells.patient))
        estimates = {name: _estimate(s, cells, scores.folds) for name, s in overall_scores(voted).items()}
        by_patient = PatientScores(estimates, kept, patients - kept)
    return replace(
        scores,
        patients=patients,
        scans=scans.images,
        metrics=overall,
        per_class=per_class,
        by_patient=by_patient,
        confusions=confusions,
    )


def _with_probabilities(scores: Scores, scans: ScoredScans, probabilities: np.ndarray) -> Scores:
    areas, roc, per_class = [], {}, {}
    for index, (name, estimates) in enumerate(scores.per_class.items()):
        area, curve = discrimination(scans, probabilities[:, index], index)
        areas.append(area)
        per_class[name] = {**estimates, "auc": _estimate(area, scans.cells, scores.folds)}
        if curve and scans.cells.folds == scores.folds:
            roc[name] = curve
    errors, reliability = calibration(scans, probabilities)
    overall = {
        **scores.metrics,
        "auc": _estimate(average(areas), scans.cells, scores.folds),
        "ece": _over_folds(errors, scans.cells, scores.folds),
    }
    return replace(scores, metrics=overall, per_class=per_class, roc=roc, reliability=reliability)


def _estimate(score: Score, cells: Cells, folds: tuple[int, ...]) -> Estimate:
    estimate = _over_folds(score.runs, cells, folds)
    return estimate if estimate.mean is None else replace(estimate, ci=interval(score))


def _over_folds(runs: np.ndarray, cells: Cells, folds: tuple[int, ...]) -> Estimate:
    values = np.full(len(folds), np.nan)
    means = np.bincount(cells.fold_of_run, runs) / np.bincount(cells.fold_of_run)
    values[np.searchsorted(folds, cells.folds)] = means
    trainings = values if len(folds) > 1 else runs
    sd = defined(trainings.std(ddof=1)) if len(trainings) > 1 else None
    return Estimate(defined(values.mean()), sd, None, tuple(map(defined, values)))


def _json(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    return {name: estimate.to_json() for name, estimate in estimates.items()}
