"""The figures of scores, errors, probabilities and learning."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hctnet_ray.evaluation.scores import Estimate
from hctnet_ray.evaluation.summary import Summary
from hctnet_ray.reporting.canvas import ALERT, INK, MUTED, RULE, colour, dress, panels, room, to_svg
from hctnet_ray.reporting.matrices import draw_matrices
from hctnet_ray.reporting.picture import Picture, short
from hctnet_ray.reporting.results import EntryResults
from hctnet_ray.reporting.wording import GAP, METRICS, UNDEFINED, percent

ABLATION = ("vit", "vit-llfe", "vit-llfe-conv", "hctnet")


def ranking_picture(summary: Summary) -> Picture:
    metric, colours = summary.verdict.metric, _colours(summary)
    labels = list(dict.fromkeys([*summary.verdict.ranking, *summary.methods]))
    names = [short(label) for label in labels]
    figure, (ax,) = panels(
        1, 1, 0.36 * len(labels) + 0.1, left=room(names), above=0, widest=8.7 - room(names)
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
        text = (UNDEFINED if scores.runs else GAP) if missing else f"{percent(estimate.mean, 1)}%"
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
    ax.set_xlim(np.clip(ax.get_xlim(), -0.5, 100.5) if summary.verdict.best else (0, 100))
    ax.spines["left"].set_visible(False)
    note = "Dots are means, bars are 95% intervals, and ticks are single folds."
    if len(labels) > 1:
        note += " All methods saw the same patients, so overlapping bars do not rule out a real difference."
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
    colours = _colours(summary)
    figure, axes = panels(
        2,
        1,
        1.7,
        below=0.35 if len(summary.classes) < 9 else 1.0,
        legend=[(e.label, colours[e.label]) for e in steps],
    )
    for index, entry in enumerate(steps):
        scores, offset = summary.methods[entry.label], 0.6 * (index / (len(steps) - 1) - 0.5)
        groups = [scores.metrics[m] for m in METRICS], [c["accuracy"] for c in scores.per_class.values()]
        for ax, estimates in zip(axes, groups, strict=True):
            _intervals(ax, np.arange(len(estimates)) + offset * 0.8, estimates, colours[entry.label], "o")
    ticks = [name.capitalize() for name in METRICS.values()], summary.classes
    for ax, title, names in zip(axes, ("Overall", "Accuracy of each class"), ticks, strict=True):
        dress(ax, title, y="%")
        letters = 110 // len(names) if len(names) < 9 else 14
        ax.set_xticks(
            range(len(names)), [short(name, letters) for name in names], rotation=90 * (len(names) > 8)
        )
        ax.set_xlim(-0.5, len(names) - 0.5)
    note = (
        "From left to right in each group, modules are added to the plain Transformer: low-level feature "
        "extraction, the convolutional branch, and re-weighting fusion. Means with 95% intervals; a method "
        "without a mean leaves a gap. As the HCTNet paper's Figure 8."
    )
    return Picture("ablation", "What each module adds", note, to_svg(figure))


def noise_picture(summary: Summary) -> Picture | None:
    if all(len(levels) < 2 for levels in summary.noise.values()):
        return None
    colours = _colours(summary)
    figure, axes = panels(3, 3, 2.1, legend=[(label, colours[label]) for label in summary.noise])
    for ax, (metric, name) in zip(axes, METRICS.items(), strict=True):
        for label, levels in summary.noise.items():
            estimates = [level.scores.metrics[metric] for level in levels]
            _intervals(ax, np.array([level.psnr for level in levels]), estimates, colours[label], "o-")
            if (clean := summary.methods[label].metrics[metric].mean) is not None:
                ax.axhline(100 * clean, color=colours[label], linestyle=":", linewidth=1)
        dress(ax, name.capitalize(), "Mean PSNR (dB)", "%")
        ax.invert_xaxis()
    note = "Noise grows to the right. Means with 95% intervals; dotted lines are the scores on the original scans."
    return Picture("noise", "Scores under noise", note, to_svg(figure))


def roc_picture(summary: Summary) -> Picture | None:
    curves = {label: scores.roc for label, scores in summary.methods.items() if scores.roc}
    if not curves:
        return None
    colours, classes = _colours(summary), [summary.positive] if summary.positive else summary.classes
    columns = min(len(classes), 4 if len(classes) < 9 else 5)
    side = min(2.6, 8.75 / columns - 0.25)
    figure, axes = panels(
        len(classes),
        columns,
        side,
        gap=0.3,
        widest=side,
        legend=[(label, colours[label]) for label in curves],
    )
    for index, (ax, name) in enumerate(zip(axes, classes, strict=True)):
        for label, roc in curves.items():
            if name in roc:
                ax.plot(roc[name].fpr, roc[name].tpr, color=colours[label])
        if not ax.lines:
            ax.text(0.5, 0.6, UNDEFINED, ha="center", color=ALERT)
        first = index % columns == 0
        _unit_square(ax, name, "1 − specificity", "Sensitivity" * first)
        if not first:
            ax.set_yticks([])
    return Picture("roc", "ROC curves", "Each class against the rest, averaged over runs.", to_svg(figure))


def reliability_picture(summary: Summary) -> Picture | None:
    curves = {label: scores.reliability for label, scores in summary.methods.items() if scores.reliability}
    if not curves:
        return None
    colours = _colours(summary)
    figure, (left, right) = panels(2, 2, 2.6, gap=0.8, legend=[(label, colours[label]) for label in curves])
    for label, curve in curves.items():
        share = curve.count / curve.count.sum()
        left.plot(curve.confidence, curve.accuracy, color=colours[label], linewidth=1)
        left.scatter(curve.confidence, curve.accuracy, 6 + 120 * share, colours[label], linewidths=0)
        right.plot(curve.confidence, 100 * share, "o-", color=colours[label])
    _unit_square(left, "How often an answer is right", "Confidence", "Accuracy")
    dress(right, "How confident the answers are", "Confidence", "Scans in the bin (%)")
    right.set(xlim=left.get_xlim(), xticks=left.get_xticks(), ylim=(0, None))
    note = (
        "Uncalibrated probabilities of all runs, in bins; larger dots hold more scans. "
        "A curve below the diagonal is overconfident."
    )
    return Picture("reliability", "Reliability", note, to_svg(figure))


def learning_picture(summary: Summary, entries: Sequence[EntryResults]) -> Picture | None:
    curves = {e.label: e.curves for e in entries if e.curves is not None and e.curves["epoch"].nunique() > 1}
    if not curves:
        return None
    metric, colours = summary.verdict.metric, _colours(summary)
    titles = {
        "train_loss": "Training loss",
        "validation_loss": "Validation loss",
        f"validation_{metric}": f"Validation {metric.upper()} (%)",
    }
    figure, axes = panels(3, 3, 2.1, legend=[(label, colours[label]) for label in curves])
    for ax, (column, title) in zip(axes, titles.items(), strict=True):
        for label, curve in curves.items():
            if column in curve:
                runs = curve.pivot_table(column, "epoch", ["fold", "repeat"], dropna=False).astype(float)
                values = runs.to_numpy() * (1 if column.endswith("loss") else 100)
                ax.plot(runs.index, values, color=colours[label], linewidth=1, alpha=0.75)
        dress(ax, title, "Epoch")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    note = "One line for each run. Losses compare only between methods that train on the same loss."
    return Picture("learning", "Learning curves", note, to_svg(figure))


def _colours(summary: Summary) -> dict[str, str]:
    return {label: colour(index) for index, label in enumerate(summary.methods)}


def _percentages(values: Sequence[float | None]) -> np.ndarray:
    return 100 * np.array(values, dtype=float)


def _intervals(ax: Axes, x: np.ndarray, estimates: Sequence[Estimate], shade: str, style: str) -> None:
    low, high = (_percentages([e.ci[end] if e.ci else None for e in estimates]) for end in (0, 1))
    ax.vlines(x, low, high, color=shade, linewidth=1.2, alpha=0.6)
    ax.plot(x, _percentages([estimate.mean for estimate in estimates]), style, color=shade, markersize=5)


def _unit_square(ax: Axes, title: str, x: str, y: str) -> None:
    ax.plot([0, 1], [0, 1], color=RULE, linewidth=1, zorder=0)
    dress(ax, title, x, y, grid="")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks([0, 0.5, 1], ["0", "0.5", "1"], color=MUTED)
