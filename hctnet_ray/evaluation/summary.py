"""From the prediction tables of a study to its figures, comparisons and verdict.

Scores are fractions between 0 and 1. An undefined value is None.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, combinations
from typing import Any, Literal

import numpy as np
import pandas as pd

from hctnet_ray.config.report import ReportSettings
from hctnet_ray.errors import InputError
from hctnet_ray.evaluation.metrics import OVERALL
from hctnet_ray.evaluation.scans import Run, encode, patient_index
from hctnet_ray.evaluation.scores import Scores, defined, describe, overall_scores
from hctnet_ray.evaluation.significance import holm, paired_t
from hctnet_ray.evaluation.uncertainty import ALPHA, Interval, Score, difference

FORMAT = 1
METHOD = (
    "Intervals and p-values come from a t statistic whose variance joins a jackknife over patients and the "
    "spread between trainings, with Satterthwaite's degrees of freedom. The verdict uses Holm's correction."
)
_NEGATIVE = re.compile(r"(?i)non|(normal|healthy|control|neg|negative|no|not|false|0)s?(\b|_)")

# What the p-values and intervals are about. "methods": the test patients rotate. "training_set": one
# hold-out scored by several trainings on the same pool of patients. "fitted_models": one training.
Scope = Literal["methods", "training_set", "fitted_models"]


@dataclass(frozen=True)
class Comparison:
    a: str
    b: str
    metric: str
    difference: float | None = None  # a minus b
    ci: Interval | None = None  # not corrected for the number of pairs
    p: float | None = None
    p_holm: float | None = None  # over this metric's pairs
    p_paired_t: float | None = None  # the paper's test, which is not the verdict

    @property
    def significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < ALPHA

    def reversed(self) -> "Comparison":
        ci = self.ci and (-self.ci[1], -self.ci[0])
        return replace(self, a=self.b, b=self.a, difference=self.difference and -self.difference, ci=ci)

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "ci": self.ci and list(self.ci)}


@dataclass(frozen=True)
class NoisyScores:
    psnr: float
    scores: Scores
    comparisons: Mapping[str, Comparison]  # by metric: noisy minus clean; Holm over the entry's noise levels


@dataclass(frozen=True)
class Verdict:
    metric: str
    scope: Scope
    ranking: tuple[str, ...]  # the entries whose mean is defined, best first
    beats: tuple[str, ...]  # those that the best one leads by more than chance
    not_separated: tuple[str, ...]  # those compared with it whose gap could be chance

    @property
    def best(self) -> str | None:
        return self.ranking[0] if self.ranking else None


@dataclass(frozen=True)
class Summary:
    classes: tuple[str, ...]
    positive: str | None  # given in every two-class study
    reference: str | None
    folds: tuple[int, ...]
    methods: Mapping[str, Scores]
    validation: Mapping[str, Scores]  # of the entries that have validation rows
    noise: Mapping[str, Sequence[NoisyScores]]  # of the entries scored under noise, mildest first
    comparisons: Sequence[Comparison]
    verdict: Verdict
    notes: Sequence[str]  # sentences to show beside the verdict: its scope, missing runs, undefined means

    def comparison(self, a: str, b: str, metric: str | None = None) -> Comparison | None:
        """`a` minus `b`, by default in the verdict's metric. None if that pair is not compared."""
        return _find(self.comparisons, a, b, metric or self.verdict.metric)

    def to_json(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        methods = {label: scores.to_json() for label, scores in self.methods.items()}
        for label, scores in self.validation.items():
            methods[label]["validation"] = scores.to_json()
        for label, levels in self.noise.items():
            methods[label]["noise"] = [
                {
                    "psnr": level.psnr,
                    **level.scores.to_json(),
                    "comparisons": [comparison.to_json() for comparison in level.comparisons.values()],
                }
                for level in levels
            ]
        verdict = {key: list(v) if isinstance(v, tuple) else v for key, v in asdict(self.verdict).items()}
        return {
            "format": FORMAT,
            "classes": list(self.classes),
            "positive": self.positive,
            "reference": self.reference,
            "folds": list(self.folds),
            "verdict": {"best": self.verdict.best, **verdict},
            "notes": list(self.notes),
            "methods": methods,
            "comparisons": [comparison.to_json() for comparison in self.comparisons],
        }


def summarise(
    predictions: Mapping[str, pd.DataFrame],
    classes: Sequence[str],
    settings: ReportSettings | None = None,
    *,
    validation: Mapping[str, pd.DataFrame | None] | None = None,
    noisy: Mapping[str, Mapping[float, pd.DataFrame]] | None = None,
    failed: Mapping[str, Sequence[Run]] | None = None,
) -> Summary:
    """Summarise each entry's test rows, which cover the same scans in every fold that they share.

    `validation`, `noisy` (by mean PSNR) and `failed` (fold, repeat) are keyed by entry, like `predictions`.
    """
    settings, noisy, failed = settings or ReportSettings(), noisy or {}, failed or {}
    positive = positive_class(classes, settings.positive)
    pairs = _pairs(list(predictions), settings.reference)
    patients = patient_index([*predictions.values(), *(t for ts in noisy.values() for t in ts.values())])
    folds = _folds(predictions.values(), chain(*failed.values()))

    def measure(table: pd.DataFrame, label: str) -> tuple[Scores, dict[str, Score]]:
        scans = encode(table, classes, patients) if len(table) else None
        scores = describe(scans, classes, positive, folds, failed.get(label, ()))
        return scores, overall_scores(scans) if scans and scans.cells.folds == folds else {}

    methods, overall, noise = {}, {}, {}
    for label, table in predictions.items():
        methods[label], overall[label] = measure(table, label)
        if levels := sorted(noisy.get(label, {}), reverse=True):
            measured = [measure(noisy[label][psnr], label) for psnr in levels]
            family = [("noisy", "clean", degraded, overall[label]) for _, degraded in measured]
            tests = {metric: _compare(family, metric) for metric in OVERALL}
            noise[label] = [
                NoisyScores(float(psnr), measured[i][0], {metric: tests[metric][i] for metric in OVERALL})
                for i, psnr in enumerate(levels)
            ]
    family = [(a, b, overall[a], overall[b]) for a, b in pairs]
    comparisons = [comparison for metric in OVERALL for comparison in _compare(family, metric)]
    scope = _scope([scores for label, scores in methods.items() if overall[label]])
    verdict = _verdict(methods, comparisons, settings.metric, scope)
    return Summary(
        tuple(classes),
        positive,
        settings.reference,
        folds,
        methods,
        _validation(validation or {}, classes, positive, failed),
        noise,
        comparisons,
        verdict,
        _notes(methods, verdict),
    )


def positive_class(classes: Sequence[str], chosen: str | None) -> str | None:
    """The chosen class; else, of two, the one not named like a healthy class; else the second."""
    if chosen is None:
        if len(classes) != 2:
            return None
        first, second = classes
        return first if _NEGATIVE.match(second) and not _NEGATIVE.match(first) else second
    if len(classes) != 2:
        raise InputError(f"report.positive needs two classes, and there are {len(classes)}. Leave it out.")
    if chosen not in classes:
        raise InputError(f"report.positive '{chosen}' is not a class. Use {classes[0]} or {classes[1]}.")
    return chosen


def _folds(tables: Iterable[pd.DataFrame], failed: Iterable[Run]) -> tuple[int, ...]:
    finished = {int(fold) for table in tables if len(table) for fold in table["fold"].unique()}
    return tuple(sorted(finished | {fold for fold, _ in failed}))


def _pairs(labels: list[str], reference: str | None) -> list[tuple[str, str]]:
    if reference is None:
        return list(combinations(labels, 2))
    if reference not in labels:
        raise InputError(f"report.reference '{reference}' is not an entry. Use one of: {', '.join(labels)}.")
    return [(label, reference) for label in labels if label != reference]


def _validation(
    tables: Mapping[str, pd.DataFrame | None],
    classes: Sequence[str],
    positive: str | None,
    failed: Mapping[str, Sequence[Run]],
) -> dict[str, Scores]:
    present = {label: table for label, table in tables.items() if table is not None and len(table)}
    scores = {}
    for label, table in present.items():
        lost = failed.get(label, ())
        scans = encode(table, classes, patient_index([table]))
        scores[label] = describe(scans, classes, positive, _folds(present.values(), lost), lost)
    return scores


def _compare(
    family: Sequence[tuple[str, str, Mapping[str, Score], Mapping[str, Score]]], metric: str
) -> list[Comparison]:
    comparisons = []
    for name_a, name_b, first, second in family:
        comparison = Comparison(name_a, name_b, metric)
        if first and second and np.isfinite(first[metric].mean + second[metric].mean):
            a, b = first[metric], second[metric]
            gap = difference(a, b)
            paired = a.cells.trainings == b.cells.trainings
            paper = defined(paired_t(a.trainings - b.trainings)[1]) if paired else None
            comparison = replace(comparison, difference=gap.value, ci=gap.interval, p=gap.p, p_paired_t=paper)
        comparisons.append(comparison)
    adjusted = holm([np.nan if comparison.p is None else comparison.p for comparison in comparisons])
    return [replace(c, p_holm=defined(p)) for c, p in zip(comparisons, adjusted, strict=True)]


def _find(comparisons: Sequence[Comparison], a: str, b: str, metric: str) -> Comparison | None:
    for comparison in comparisons:
        if comparison.metric == metric and {comparison.a, comparison.b} == {a, b}:
            return comparison if comparison.a == a else comparison.reversed()
    return None


def _scope(complete: Sequence[Scores]) -> Scope:
    if any(len(scores.runs) == 1 for scores in complete):
        return "fitted_models"
    if any(np.sum(list(s.confusions.values())) == len(s.runs) * s.scans for s in complete):
        return "training_set"
    return "methods"


def _verdict(
    methods: Mapping[str, Scores], comparisons: Sequence[Comparison], metric: str, scope: Scope
) -> Verdict:
    means = {label: mean for label, s in methods.items() if (mean := s.metrics[metric].mean) is not None}
    ranking = tuple(sorted(means, key=lambda label: -means[label]))
    rivals = [found for label in ranking[1:] if (found := _find(comparisons, ranking[0], label, metric))]
    beats = tuple(rival.b for rival in rivals if rival.significant)
    return Verdict(metric, scope, ranking, beats, tuple(rival.b for rival in rivals if not rival.significant))


def _notes(methods: Mapping[str, Scores], verdict: Verdict) -> list[str]:
    notes = []
    if verdict.scope == "fitted_models":
        notes.append(
            "One hold-out with one training cannot show how much trainings vary, so the verdict and the "
            "intervals are about these fitted models only."
        )
    elif verdict.scope == "training_set":
        notes.append(
            "Every training drew on one pool of patients and was tested on the same hold-out, so the "
            "verdict and the intervals are about the methods as trained on these patients."
        )
    for label, scores in methods.items():
        if absent := [fold for fold in scores.folds if fold not in scores.confusions]:
            notes.append(f"{label} has no result in {_folds_text(absent)}, so it has no mean and no rank.")
            continue
        if scores.missing:
            runs = len(scores.missing) + len(scores.runs)
            notes.append(f"{label} lacks {len(scores.missing)} of {runs} runs; its other repeats stand in.")
        if lacking := list(_lacking(scores, "sensitivity")):  # the same for every entry
            notes.append(f"OS is undefined: there was {_few(lacking, '; ', 3)}.")
        if lacking := list(_lacking(scores, "precision")):
            notes.append(f"OP of {label} is undefined: it predicted {_few(lacking, '; ', 3)}.")
    return list(dict.fromkeys(notes))


def _lacking(scores: Scores, metric: str) -> Iterator[str]:
    for name, estimates in scores.per_class.items():
        values = zip(scores.folds, estimates[metric].folds, strict=True)
        if empty := [fold for fold, value in values if value is None]:
            yield f"no {name} scan in {_folds_text(empty)}"


def _folds_text(folds: Sequence[int]) -> str:
    return f"fold {folds[0]}" if len(folds) == 1 else f"folds {_few(list(map(str, folds)), ', ', 5)}"


def _few(texts: Sequence[str], separator: str, most: int) -> str:
    rest = [f"and {len(texts) - most:,} more"] if len(texts) > most else []
    return separator.join([*texts[:most], *rest])
