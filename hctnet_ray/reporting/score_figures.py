"""The figures of scores, errors, probabilities and learning."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hctnet_ray.evaluation.scores import Estimate
from hctnet_ray.evaluation.summary import Summary
from hctnet_ray.reporting.answer import ranked, shortfall
from hctnet_ray.reporting.canvas import (
    ACCENT,
    ALERT,
    INK,
    LETTER,
    RULE,
    colour,
    dress,
    panels,
    pen,
    room,
    to_svg,
)
from hctnet_ray.reporting.matrices import draw_matrices
from hctnet_ray.reporting.picture import Picture, short_names
from hctnet_ray.reporting.results import EntryResults
from hctnet_ray.reporting.wording import METRICS, UNDEFINED, percent

ABLATION = {
    "vit": "is the plain Transformer",
    "vit-llfe": "has low-level feature extraction in front",
    "vit-llfe-conv": "has the convolutional branch too",
    "hctnet": "fuses the two branches by re-weighting",
}
_HALVES = [0, 0.5, 1], ["0", "0.5", "1"]


def ranking_picture(summary: Summary) -> Picture:
    metric, colours = summary.verdict.metric, _colours(summary)
    labels = ranked(summary)
    names = short_names(labels)
    figure, (ax,) = panels(
        1, 1, 0.36 * len(labels) + 0.1, left=room(names), above=0, widest=8.65 - room(names)
    )
    for y, label in enumerate(labels):
        scores = summary.methods[label]
        estimate = scores.metrics[metric]
        if len(scores.folds) > 1:
            folds = _percentages(estimate.folds)
            ax.plot(folds, np.full(len(folds), y + 0.26), "|", color=colours[label], markersize=5)
        if estimate.ci:
            ax.plot(_percentages(estimate.ci), [y, y], color=colours[label], linewidth=2.5)
        if estimate.mean is not None:
            ax.plot(100 * estimate.mean, y, "o", color=colours[label], markersize=9, markeredgecolor="white")
        missing = estimate.mean is None
        text = (shortfall(scores) or UNDEFINED) if missing else f"{percent(estimate.mean, 1)}%"
        ax.text(
            1.015,
            y,
            text,
            transform=ax.get_yaxis_transform(),
            va="center",
            color=ALERT if missing else INK,
            weight="bold",
        )
    dress(ax, x=f"{METRICS[metric].capitalize()} (%)", grid="x")
    ax.set_yticks(range(len(labels)), names, color=INK)
    ax.set_ylim(len(labels) - 0.4, -0.5)
    low, high = ax.get_xlim() if summary.verdict.best else (0, 100)
    ax.set_xlim(max(low, -0.5), min(high, 100.5))
    ax.spines["left"].set_visible(False)
    note = "Dots are means and bars are 95% intervals." + " Ticks are single folds." * (
        len(summary.folds) > 1
    )
    if len(labels) > 1:
        note += " The methods share their test patients, so bars can overlap where a difference is real."
    return Picture("ranking", METRICS[metric].capitalize(), note, to_svg(figure))


def confusion_pictures(summary: Summary) -> list[Picture]:
    note = (
        "Rows are true classes and columns are predictions. Numbers count scans, summed over repeats; "
        "shading is the share of the row. As the HCTNet paper's Figure 6."
    )
    pictures = []
    for label, scores in summary.methods.items():
        if not scores.runs:
            continue
        shaded = {f: (n, n / np.maximum(n.sum(1, keepdims=True), 1)) for f, n in scores.confusions.items()}
        folds = {f"Fold {fold}": shaded.get(fold) for fold in scores.folds}
        svg = draw_matrices(
            folds, summary.classes, lambda n: f"{n:.0f}" if n or len(summary.classes) < 9 else ""
        )
        pictures.append(Picture("confusion", "Confusion matrices", note, svg, label))
    return pictures


def ablation_picture(summary: Summary, entries: Sequence[EntryResults]) -> Picture | None:
    steps = [entry for method in ABLATION for entry in entries if entry.method == method]
    if len({entry.method for entry in steps}) < 2:
        return None
    colours = {entry.label: colour(index) for index, entry in enumerate(steps)}
    figure, axes = panels(
        2,
        1,
        1.7,
        below=0.35 if len(summary.classes) < 9 else 1.0,
        legend=[(e.label, colours[e.label]) for e in steps],
    )
    for index, entry in enumerate(steps):
        scores, offset = summary.methods[entry.label], 0.48 * (index / (len(steps) - 1) - 0.5)
        groups = [scores.metrics[m] for m in METRICS], [c["accuracy"] for c in scores.per_class.values()]
        for ax, estimates in zip(axes, groups, strict=True):
            _intervals(ax, np.arange(len(estimates)) + offset, estimates, colours[entry.label])
    ticks = [name.capitalize() for name in METRICS.values()], summary.classes
    for ax, title, names in zip(axes, ("Overall", "Accuracy of each class"), ticks, strict=True):
        dress(ax, title, y="%")
        letters = 110 // len(names) if len(names) < 9 else 14
        ax.set_xticks(range(len(names)), short_names(names, letters), rotation=90 * (len(names) > 8))
        ax.set_xlim(-0.5, len(names) - 0.5)
    parts = "; ".join(f"{entry.label} {ABLATION[str(entry.method)]}" for entry in steps)
    note = f"{parts}. Means with 95% intervals, where they are defined. As the HCTNet paper's Figure 8."
    return Picture("ablation", "What each module adds", note, to_svg(figure))


def noise_picture(summary: Summary) -> Picture | None:
    if all(len(levels) < 2 for levels in summary.noise.values()):
        return None
    pens = _pens(summary)
    figure, axes = panels(3, 3, 2.1, legend=[(label, pens[label]) for label in summary.noise])
    for ax, (metric, name) in zip(axes, METRICS.items(), strict=True):
        for label, levels in summary.noise.items():
            estimates = [level.scores.metrics[metric] for level in levels]
            _intervals(ax, np.array([level.psnr for level in levels]), estimates, **pens[label])
            if (clean := summary.methods[label].metrics[metric].mean) is not None:
                ax.axhline(100 * clean, **pens[label], linewidth=0.7, alpha=0.6)
        dress(ax, name.capitalize(), "Mean PSNR (dB)", "%")
        ax.invert_xaxis()
    note = "Noise grows to the right. Means with 95% intervals; thin level lines are the original scans."
    return Picture("noise", "Scores under noise", note, to_svg(figure))


def roc_picture(summary: Summary) -> Picture | None:
    curves = {label: scores.roc for label, scores in summary.methods.items() if scores.roc}
    if not curves:
        return None
    pens, classes = _pens(summary), [summary.positive] if summary.positive else summary.classes
    columns = min(len(classes), 4 if len(classes) < 9 else 5)
    side = min(2.6, 8.75 / columns - 0.25)
    figure, axes = panels(
        len(classes),
        columns,
        side,
        gap=0.3,
        widest=side,
        legend=[(label, pens[label]) for label in curves],
    )
    titles = short_names(classes, int((side + 0.2) / LETTER))
    for index, (ax, name) in enumerate(zip(axes, classes, strict=True)):
        for label, roc in curves.items():
            if name in roc:
                ax.plot(roc[name].fpr, roc[name].tpr, **pens[label])
        if not ax.lines:
            ax.text(0.5, 0.6, UNDEFINED, ha="center", color=ALERT)
        first = index % columns == 0
        _unit_square(ax, titles[index], "1 − specificity", "Sensitivity" * first)
        if not first:
            ax.set_yticks([])
    return Picture("roc", "ROC curves", "Each class against the rest, averaged over runs.", to_svg(figure))


def reliability_picture(summary: Summary, calibrated: bool | None) -> Picture | None:
    curves = {
        label: s.reliability for label, s in summary.methods.items() if s.reliability and not shortfall(s)
    }
    if not curves:
        return None
    colours, pens = _colours(summary), _pens(summary)
    figure, (left, right) = panels(2, 2, 2.6, gap=0.8, legend=[(label, pens[label]) for label in curves])
    for label, curve in curves.items():
        share = curve.count / curve.count.sum()
        left.plot(curve.confidence, curve.accuracy, **pens[label], linewidth=1)
        left.scatter(curve.confidence, curve.accuracy, 6 + 120 * share, colours[label], linewidths=0)
        right.plot(curve.confidence, 100 * share, marker="o", **pens[label])
    _unit_square(left, "How often an answer is right", "Confidence", "Accuracy")
    dress(right, "How confident the answers are", "Confidence", "Scans in the bin (%)")
    right.set(xlim=left.get_xlim(), ylim=(0, None))
    right.set_xticks(*_HALVES)
    kind = {True: "Calibrated", False: "Uncalibrated", None: "The tables'"}[calibrated]
    note = (
        f"{kind} probabilities of all runs, in bins; larger dots hold more scans. "
        "A curve below the diagonal is overconfident."
    )
    return Picture("reliability", "Reliability", note, to_svg(figure))


def learning_picture(entry: EntryResults, metric: str) -> Picture | None:
    if entry.curves is None or entry.curves.empty or entry.curves["epoch"].nunique() < 2:
        return None
    figure, (left, right) = panels(
        2, 2, 2.0, gap=0.8, legend=[("training", colour(1)), ("validation", ACCENT)]
    )
    lines = (
        (left, "train_loss", colour(1), 1),
        (left, "validation_loss", ACCENT, 1),
        (right, f"validation_{metric}", ACCENT, 100),
    )
    for _, run in entry.curves.sort_values("epoch").groupby(["fold", "repeat"]):
        for ax, column, shade, scale in lines:
            if column in run:
                ax.plot(run["epoch"], scale * run[column].astype(float), color=shade, linewidth=1, alpha=0.75)
    for ax, title in ((left, "Loss"), (right, f"{METRICS[metric].capitalize()} (%)")):
        dress(ax, title, "Epoch")
        ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    return Picture("learning", "Learning curves", "One line for each run.", to_svg(figure), entry.label)


def _colours(summary: Summary) -> dict[str, str]:
    return {label: colour(index) for index, label in enumerate(summary.methods)}


def _pens(summary: Summary) -> dict[str, dict[str, Any]]:
    return {label: pen(index) for index, label in enumerate(summary.methods)}


def _percentages(values: Sequence[float | None]) -> np.ndarray:
    return 100 * np.array(values, dtype=float)


def _intervals(
    ax: Axes, x: np.ndarray, estimates: Sequence[Estimate], color: str, linestyle: Any = ""
) -> None:
    low, high = (_percentages([e.ci[end] if e.ci else None for e in estimates]) for end in (0, 1))
    ax.vlines(x, low, high, color=color, linewidth=1.2, alpha=0.6)
    means = _percentages([estimate.mean for estimate in estimates])
    ax.plot(x, means, color=color, linestyle=linestyle, marker="o", markersize=5)


def _unit_square(ax: Axes, title: str, x: str, y: str) -> None:
    ax.plot([0, 1], [0, 1], color=RULE, linewidth=1, zorder=0)
    dress(ax, title, x, y, grid="")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(*_HALVES)
