"""A study's scores in the terminal, within 80 columns."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hctnet_ray.evaluation.scores import Estimate, Scores
from hctnet_ray.evaluation.summary import Summary
from hctnet_ray.reporting.answer import answer, ranked, shortfall
from hctnet_ray.reporting.wording import GAP, METRICS, PER_CLASS, percent, printable

_OVERALL = [f"{metric.upper()} %" for metric in METRICS]


def show_summary(summary: Summary, console: Console) -> None:
    """Print each entry by class and by fold, then all entries together, then the verdict."""
    for label, scores in summary.methods.items():
        console.print(Text("\n") + _text(label, "bold"))
        if not shortfall(scores):
            console.print(_by_class(scores), "")
        table = _by_fold(scores)
        for noisy in summary.noise.get(label, ()):
            means = [_mean(noisy.scores, noisy.scores.metrics[name]) for name in METRICS]
            table.add_row(f"mean at {noisy.psnr:g} dB", *means)
        console.print(table)
    if len(summary.methods) > 1:
        metric = summary.verdict.metric
        table = _table("Method", *_OVERALL, f"95% interval of {metric.upper()}")
        for label in ranked(summary):
            scores = summary.methods[label]
            ci = scores.metrics[metric].ci
            means = [_mean(scores, scores.metrics[name]) for name in METRICS]
            table.add_row(_text(label), *means, " to ".join(map(percent, ci)) if ci else "")
        console.print(Text("\nAll methods", "bold"), table)
    verdict = answer(summary)
    console.print()
    console.print(_text(verdict.headline, "bold"))
    if verdict.sentences:
        console.print(_text(" ".join(verdict.sentences)))
    for note in summary.notes:
        console.print(_text(note, "yellow"))


def _by_class(scores: Scores) -> Table:
    table = _table("Class", *(f"{metric.capitalize()} %" for metric in PER_CLASS))
    for name, estimates in scores.per_class.items():
        table.add_row(_text(name), *(_mean(scores, estimates[metric]) for metric in PER_CLASS))
    return table


def _by_fold(scores: Scores) -> Table:
    table = _table("Fold", *_OVERALL)
    estimates = [scores.metrics[metric] for metric in METRICS]
    for index, fold in enumerate(scores.folds):
        table.add_row(
            str(fold), *(percent(e.folds[index]) if fold in scores.confusions else GAP for e in estimates)
        )
    table.add_row("mean", *(_mean(scores, estimate) for estimate in estimates), style="bold")
    if any(estimate.sd is not None for estimate in estimates):
        table.add_row("sd", *(percent(estimate.sd) for estimate in estimates))
    return table


def _mean(scores: Scores, estimate: Estimate) -> str:
    return shortfall(scores) or percent(estimate.mean)


def _table(first: str, *numbers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    table.add_column(first, overflow="fold")
    for name in numbers:
        table.add_column(name, justify="right", no_wrap=True)
    return table


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
