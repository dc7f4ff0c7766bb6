import io
import re

import pytest
from rich.console import Console

from hctnet_ray.config.report import ReportSettings
from hctnet_ray.evaluation.summary import summarise
from hctnet_ray.reporting.answer import answer
from hctnet_ray.reporting.terminal import show_summary


@pytest.fixture(scope="module")
def summary_of(make_results):
    """Summarise entries given as label → how many scans in ten they get wrong."""

    def build(errors, classes=("CNV", "DME"), extra=None, **settings):
        test = make_results({"a": 1}, classes).entries[0].test[["fold", "image", "patient", "label"]]
        wrong = test["label"].map(dict(zip(classes, classes[::-1], strict=True)))
        tables = {
            label: test.assign(prediction=wrong.where(test.index % 10 < n, test["label"]))
            for label, n in errors.items()
        }
        if extra:  # one more error
            tables[extra].loc[9, "prediction"] = wrong[9]
        return summarise(tables, classes, ReportSettings(**settings))

    return build


@pytest.mark.parametrize(
    ("errors", "options", "headline"),
    [
        ({"a": 1}, {}, "a reaches 90.0% overall accuracy."),
        ({"a": 5, "b": 1}, {}, "b is the best, by more than chance would explain."),
        ({"a": 1, "b": 1}, {}, "a and b tie for the highest score."),
        ({"a": 1, "b": 1}, {"extra": "a"}, "b scores highest, but its lead could be chance."),
        ({"a": 1, "b": 1, "c": 5}, {"extra": "a"}, "b scores highest, but its lead over a could be chance."),
        (dict.fromkeys("abcde", 1), {}, "a and 4 others tie for the highest score."),
        (
            {"a": 1, "b": 1, "c": 5},
            {"extra": "a", "reference": "c"},
            "b scores highest, and beats the reference, c, by more than chance would explain.",
        ),
    ],
)
def test_the_headline_claims_no_more_than_was_tested(summary_of, errors, options, headline):
    assert answer(summary_of(errors, **options)).headline == headline


def test_the_answer_gives_the_score_and_the_lead(summary_of):
    score, lead = answer(summary_of({"a": 5, "b": 1})).sentences
    assert re.fullmatch(
        r"b has an overall accuracy of 90.0% \(.*\) on 240 test scans of 120 patients.", score
    )
    assert re.fullmatch(r"It leads a by 40.0 points \(95% interval 3\d.\d to 4\d.\d; p < 0.0001\).", lead)


def test_a_tie_is_no_lead_and_a_corrected_p_is_told_from_its_interval(summary_of):
    lead = answer(summary_of({"a": 1, "b": 1, "c": 5})).sentences[1]
    assert re.fullmatch(
        r"It is level with b \(.* for this pair alone; p = 1.0000 after .* for 3 pairs\).", lead
    )
    lead = answer(summary_of({"a": 1, "b": 2, "c": 5}, reference="c")).sentences[1]
    assert lead.startswith("It leads the reference, c, by 40.0 points") and lead.endswith("for 2 pairs).")


def printed(summary):
    console = Console(file=io.StringIO(), width=80)
    show_summary(summary, console)
    return console.file.getvalue()


def test_the_terminal_shows_classes_folds_and_means(summary_of):
    rows = [line.split() for line in printed(summary_of({"a": 5, "b": 1})).splitlines()]
    assert ["CNV", "90.00", "90.00", "90.00"] in rows
    assert ["mean", "90.00", "90.00", "90.00"] in rows
    assert sum(row[:2] == [str(fold), "90.00"] for row in rows for fold in range(3)) == 3


def test_the_terminal_keeps_names_as_text_and_numbers_whole_at_80_columns(summary_of):
    text = printed(summary_of({"[/red]:smile:": 1, "x" * 90: 5}, ("[bold]A\x1b[2J", "y" * 90)))
    assert "[/red]:smile:" in text and "[bold]A" in text and "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80 and "…" not in text
