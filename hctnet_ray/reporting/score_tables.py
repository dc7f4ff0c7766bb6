"""The tables of scores and tests."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from hctnet_ray.evaluation.scores import BINARY, Estimate, Scores
from hctnet_ray.evaluation.summary import METHOD, Comparison, Summary
from hctnet_ray.evaluation.uncertainty import ROUNDING
from hctnet_ray.reporting.answer import ranked, shortfall
from hctnet_ray.reporting.results import EntryResults
from hctnet_ray.reporting.table import MISSING, Cell, Table, count, number
from hctnet_ray.reporting.wording import METRICS, PER_CLASS, decimal, listing, probability

_OVERALL = [f"{metric.upper()} (%)" for metric in METRICS]
_TESTED = [f"{metric.upper()} {what}" for metric in METRICS for what in ("difference", "p (Holm)")]
_PAIRED = [f"{metric.upper()} p" for metric in METRICS]
_INTERVALS = "Means over folds, with 95% intervals."


def scores_table(summary: Summary, entries: Sequence[EntryResults]) -> Table:
    timings = {entry.label: entry.timing for entry in entries if entry.timing}
    methods = summary.methods
    by_class = {
        (name, metric): _highest(s.per_class[name][metric] for s in methods.values())
        for name in summary.classes
        for metric in PER_CLASS
    }
    overall = {metric: _highest(s.metrics[metric] for s in methods.values()) for metric in METRICS}
    blocks = []
    for label, scores in methods.items():
        tail = [_estimate(scores, scores.metrics[metric], best=overall[metric]) for metric in METRICS]
        if timings:
            tail.append(number(timings[label].model_ms) if label in timings else Cell("not timed", math.nan))
        block: list[list[Cell | None]] = []
        for name, estimates in scores.per_class.items():
            cells = [
                _estimate(scores, estimates[m], best=by_class[name, m], interval=False) for m in PER_CLASS
            ]
            block.append(
                [None, Cell(name), *cells, *[None] * len(tail)]
                if block
                else [Cell(label), Cell(name), *cells, *tail]
            )
        blocks.append(block)
    header = ["Method", "Class", *(f"{metric.capitalize()} (%)" for metric in PER_CLASS), *_OVERALL]
    note = (
        f"{_INTERVALS} OA is the share of scans classified rightly; OS and OP are the means of the classes' "
        "sensitivity and precision. The highest value is bold. As the HCTNet paper's Tables 1 and 3."
    )
    if timings:
        header.append("Time (ms)")
        devices = dict.fromkeys(f"{t.hardware} in batches of {t.batch_size}" for t in timings.values())
        note += f" Time is the model's, per image, on {listing(devices)}."
    return Table("scores", "Scores by class and overall", header, blocks, note, words=2)


def folds_table(summary: Summary) -> Table:
    blocks = []
    for label, scores in summary.methods.items():
        block = []
        for index, fold in enumerate(scores.folds):
            values = [number(scores.metrics[metric].folds[index], scale=100) for metric in METRICS]
            runs = [count(sum(f == fold for f, _ in which)) for which in (scores.runs, scores.missing)]
            cells = values if fold in scores.confusions else [MISSING] * len(values)
            block.append([None if index else Cell(label), Cell(str(fold), fold), *runs, *cells])
        blocks.append(block or [[Cell(label), *[MISSING] * 6]])
    header = ["Method", "Fold", "Finished runs", "Missing runs", *_OVERALL]
    return Table(
        "folds", "Scores by fold", header, blocks, "A fold's repeats are averaged.", words=2, folded=True
    )


def further_table(summary: Summary) -> Table:
    names = {"specificity": "Specificity (%)", "f1": "F1 (%)", "auc": "AUC", "ece": "Calibration error (%)"}
    rows = [
        [Cell(label), *(_estimate(scores, scores.metrics[m], fraction=m == "auc") for m in names)]
        for label, scores in summary.methods.items()
    ]
    note = (
        f"{_INTERVALS} Specificity, F1 and AUC take each class against the rest and are averaged over "
        "classes. AUC and the expected calibration error need probabilities."
    )
    return Table("further-scores", "Further scores", ["Method", *names.values()], [rows], note)


def patients_table(summary: Summary) -> Table | None:
    rows = [
        [
            Cell(label),
            count(voted.patients),
            count(voted.left_out),
            *(_estimate(scores, voted.metrics[m]) for m in METRICS),
        ]
        for label, scores in summary.methods.items()
        if (voted := scores.by_patient)
    ]
    note = (
        "One answer for each patient: the class of highest mean probability, or of most votes. "
        "Patients whose scans have several labels are left out."
    )
    header = ["Method", "Patients", "Left out", *_OVERALL]
    return Table("patient-scores", "Scores by patient", header, [rows], note) if rows else None


def two_class_table(summary: Summary) -> Table | None:
    blocks = []
    for part, methods in (("Validation", summary.validation), ("Test", summary.methods)):
        rows = {
            label: [_estimate(scores, scores.binary[m], fraction=m == "auc") for m in BINARY]
            for label, scores in methods.items()
            if scores.binary
        }
        if rows:
            blocks.append(_block(part, rows))
    header = ["Set", "Method", "Sensitivity (%)", "Specificity (%)", "F-score (%)", "Accuracy (%)", "AUC"]
    note = _INTERVALS
    if summary.validation:
        note += " Validation patients guided the training, so their scores are optimistic."
    title = f"Detection, with {summary.positive} as the positive class"
    return Table("two-class", title, header, blocks, note, words=2) if blocks else None


def comparison_tables(summary: Summary) -> list[Table]:
    """The verdict's tests and the paper's, with the higher-ranked entry of each pair first."""
    order = ranked(summary)
    pairs = {
        (a, b): [found for metric in METRICS if (found := summary.comparison(a, b, metric))]
        for index, a in enumerate(order)
        for b in order[index + 1 :]
    }
    pairs = {pair: tests for pair, tests in pairs.items() if tests}
    if not pairs:
        return []
    verdicts = [[*map(Cell, pair), *_tested(tests)] for pair, tests in pairs.items()]
    papers = [[*map(Cell, pair), *_paired(tests)] for pair, tests in pairs.items()]
    verdict_note = (
        f"Differences are in points, with 95% intervals for each pair alone. {METHOD} Its metric is "
        f"{summary.verdict.metric.upper()}. Bold marks p below 0.05."
    )
    paper_note = (
        "As the HCTNet paper's Table 2. It is not the verdict: it is uncorrected and treats folds as "
        "independent, so where they share test patients it often calls equal methods different."
    )
    header = ["Method", "Against"]
    title = f"The paper's paired t-test over {'folds' if len(summary.folds) > 1 else 'repeats'}"
    tables = [
        Table(
            "comparisons", "Differences between methods", header + _TESTED, [verdicts], verdict_note, words=2
        ),
        Table("paired-t-test", title, header + _PAIRED, [papers], paper_note, words=2),
    ]
    return tables if _several_trainings(summary) else tables[:1]


def noise_tables(summary: Summary) -> list[Table]:
    scored, tested, paired = [], [], []
    for label, levels in summary.noise.items():
        noisy = {f"Noisy, {level.psnr:g} dB": level for level in levels}
        sets = {"Original": summary.methods[label]} | {name: level.scores for name, level in noisy.items()}
        tests = {name: [level.comparisons[m] for m in METRICS] for name, level in noisy.items()}
        scored.append(_block(label, {name: _overall(scores) for name, scores in sets.items()}))
        tested.append(_block(label, {name: _tested(found) for name, found in tests.items()}))
        paired.append(_block(label, {name: _paired(found) for name, found in tests.items()}))
    if not scored:
        return []
    header = ["Method", "Scans"]
    notes = (
        "The same models under Gaussian noise of the given mean PSNR. As the HCTNet paper's Table 4.",
        "Noisy minus original, in points, with 95% intervals. Holm's correction is over the noise levels.",
        "The paper's test of noisy against original scans, given for comparison. It is not the verdict.",
    )
    tables = [
        Table("noise", "Scores on noisy and original scans", header + _OVERALL, scored, notes[0], words=2),
        Table("noise-tests", "What the noise changed", header + _TESTED, tested, notes[1], words=2),
        Table(
            "noise-t-test",
            "Noise: the paired t-test",
            header + _PAIRED,
            paired,
            notes[2],
            words=2,
            folded=True,
        ),
    ]
    return tables if _several_trainings(summary) else tables[:2]


def _several_trainings(summary: Summary) -> bool:
    """Without them the paper's test has nothing to pair."""
    return any(len(scores.runs) > 1 for scores in summary.methods.values())


def _block(name: str, rows: Mapping[str, Sequence[Cell]]) -> list[list[Cell | None]]:
    return [[None if i else Cell(name), Cell(key), *cells] for i, (key, cells) in enumerate(rows.items())]


def _overall(scores: Scores) -> list[Cell]:
    return [_estimate(scores, scores.metrics[metric]) for metric in METRICS]


def _highest(estimates: Iterable[Estimate]) -> float | None:
    means = [estimate.mean for estimate in estimates if estimate.mean is not None]
    return max(means) if len(means) > 1 else None


def _estimate(
    scores: Scores,
    estimate: Estimate,
    *,
    best: float | None = None,
    fraction: bool = False,
    interval: bool = True,
) -> Cell:
    digits, scale = (3, 1) if fraction else (2, 100)
    highest = best is not None and estimate.mean is not None and best - estimate.mean <= ROUNDING
    cell = number(estimate.mean, digits, scale, strong=highest)
    if reason := shortfall(scores):
        cell = Cell(reason, math.nan)
    if not interval:
        return cell
    sd = math.nan if estimate.sd is None else estimate.sd * scale
    cell = _with_interval(cell, estimate.ci, 3 if fraction else 1, scale)
    return replace(cell, extra={**cell.extra, "sd": sd})


def _with_interval(cell: Cell, ci: tuple[float, float] | None, digits: int, scale: float) -> Cell:
    low, high = ci or (math.nan, math.nan)
    detail = f"{decimal(low, digits, scale)} to {decimal(high, digits, scale)}" if ci else ""
    return replace(cell, detail=detail, extra={"low": low * scale, "high": high * scale})


def _paired(tests: Iterable[Comparison]) -> list[Cell]:
    return [replace(number(test.p_paired_t), text=probability(test.p_paired_t)) for test in tests]


def _tested(tests: Iterable[Comparison]) -> list[Cell]:
    cells = []
    for test in tests:
        plain = {"before correction": math.nan if test.p is None else test.p}
        cells += [
            _with_interval(number(test.difference, scale=100, sign="+"), test.ci, 1, 100),
            replace(number(test.p_holm, strong=test.significant), text=probability(test.p_holm), extra=plain),
        ]
    return cells
