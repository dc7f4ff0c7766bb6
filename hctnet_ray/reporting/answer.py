"""The verdict in plain words, for the report and the terminal alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from hctnet_ray.evaluation.scores import Scores
from hctnet_ray.evaluation.summary import Comparison, Summary
from hctnet_ray.evaluation.uncertainty import ROUNDING
from hctnet_ray.reporting.wording import GAP, METRICS, decimal, listing, percent, plural, probability


@dataclass(frozen=True)
class Answer:
    headline: str
    sentences: list[str]


def ranked(summary: Summary) -> list[str]:
    """Every entry: the best first, and those without a mean last."""
    return list(dict.fromkeys([*summary.verdict.ranking, *summary.methods]))


def shortfall(scores: Scores) -> str:
    """What stands in for the means of an entry that lacks whole folds; "" if it lacks none."""
    if not scores.runs:
        return GAP
    return "incomplete" if len(scores.confusions) < len(scores.folds) else ""


def answer(summary: Summary) -> Answer:
    """Which entry is best, by how much, and whether that could be chance."""
    verdict = summary.verdict
    name, best = METRICS[verdict.metric], verdict.best
    if best is None:
        return Answer(f"No method has a defined {name}, so there is no verdict.", [])
    scores = summary.methods[best]
    estimate = scores.metrics[verdict.metric]
    interval = (
        f" (95% interval {percent(estimate.ci[0], 1)} to {percent(estimate.ci[1], 1)})" if estimate.ci else ""
    )
    tested = f"{plural(scores.scans, 'test scan')} of {plural(scores.patients, 'patient')}"
    sentences = [f"{best} has an {name} of {percent(estimate.mean, 1)}%{interval} on {tested}."]
    rivals = [found for label in verdict.ranking[1:] if (found := summary.comparison(best, label))]
    if rivals:
        sentences.append(_lead(summary, rivals[0]))
    if len(rivals) > 1:
        if verdict.beats:
            sentences.append(f"It beats {listing(verdict.beats)} by more than chance would explain.")
        if verdict.not_separated:
            sentences.append(f"This study cannot tell it from {listing(verdict.not_separated)}.")
    if verdict.not_separated:
        sentences.append("Finding no difference does not show that methods are equally good.")
    if summary.reference and len(rivals) < len(verdict.ranking) - 1:
        sentences.append(f"Each method was tested only against the reference, {summary.reference}.")
    return Answer(_headline(summary, best, rivals), sentences)


def _headline(summary: Summary, best: str, rivals: list[Comparison]) -> str:
    verdict = summary.verdict
    means = {label: summary.methods[label].metrics[verdict.metric].mean or 0 for label in verdict.ranking}
    tied = [label for label, mean in means.items() if means[best] - mean <= ROUNDING]
    among = "" if len(verdict.ranking) == len(summary.methods) else " of the ranked methods"
    if len(verdict.ranking) == 1:
        score = f"{best} reaches {percent(means[best], 1)}% {METRICS[verdict.metric]}"
        return f"{score}, and no other method could be ranked." if among else f"{score}."
    if len(tied) > 1:
        return f"{_named(tied)} tie for the highest score{among}."
    if len(verdict.beats) == len(verdict.ranking) - 1:
        return f"{best} is the best{among}, by more than chance would explain."
    highest = f"{best} scores highest{among}"
    if all(rival.p_holm is None for rival in rivals):
        return f"{highest}, but its lead cannot be tested."
    if verdict.not_separated:
        over = f" over {_named(verdict.not_separated)}" if verdict.beats else ""
        return f"{highest}, but its lead{over} could be chance."
    return f"{highest}, and beats the reference, {summary.reference}, by more than chance would explain."


def _named(labels: Sequence[str]) -> str:
    """Few enough words for a headline."""
    return listing(labels if len(labels) <= 3 else [labels[0], f"{len(labels) - 1} others"])


def _lead(summary: Summary, gap: Comparison) -> str:
    tests = sum(other.metric == gap.metric and other.p is not None for other in summary.comparisons)
    evidence = []
    if gap.ci:
        low, high = (decimal(end, 1, 100) for end in gap.ci)
        evidence.append(f"95% interval {low} to {high}{' for this pair alone' * (tests > 1)}")
    if gap.p_holm is not None:
        p, holm = probability(gap.p_holm), f" after Holm’s correction for {tests} pairs"
        evidence.append(f"p {p if p[0] == '<' else f'= {p}'}{holm * (tests > 1)}")
    rival = f"the reference, {gap.b}," if gap.b == summary.reference else gap.b
    if not gap.difference:
        lead = f"It is level with {rival.removesuffix(',')}"
    elif gap.difference < 0.0001:
        lead = f"It leads {rival} by less than 0.01 points"
    else:
        lead = (
            f"It leads {rival} by {decimal(gap.difference, 1 if gap.difference >= 0.001 else 2, 100)} points"
        )
    return f"{lead} ({'; '.join(evidence)})." if evidence else f"{lead}."
