import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from hctnet_ray.evaluation.summary import summarise

DESIGNS = {
    "3:1:1": {},
    "1:1:8": {"folds": 10, "tested": 8},
    "repeats": {"repeats": 2},
    "one hold-out": {"folds": 1},
    "repeated hold-out": {"folds": 1, "repeats": 3},
    "hold-out of each fold": {"hold_out": True},
}
each_design = pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)


def compare(a, b):
    return summarise({"a": a, "b": b}, list("ABC"))


def figures(summary):
    estimates = summary.methods["a"].metrics.values()
    return np.hstack([*(e.ci for e in estimates if e.ci), *((c.p, *c.ci) for c in summary.comparisons)])


def with_errors(table, wrong):
    return table.assign(prediction=table.label.mask(wrong, table.label.map({"A": "B", "B": "C", "C": "A"})))


@each_design
def test_repeating_every_scan_changes_no_interval_and_no_p(make_table, design):
    tables = make_table(**design), make_table(2.5, seed=1, **design)
    tripled = (pd.concat(t.assign(image=t.image + copy) for copy in "xyz") for t in tables)
    assert figures(compare(*tripled)) == pytest.approx(figures(compare(*tables)))


def test_scoring_one_hold_out_again_with_the_same_model_adds_no_certainty(make_table):
    tables = make_table(folds=1), make_table(2.5, seed=1, folds=1)
    copies = (pd.concat(t.assign(fold=fold) for fold in range(10)) for t in tables)
    assert figures(compare(*copies)) == pytest.approx(figures(compare(*tables)))


def test_one_hold_out_gets_the_jackknife_over_patients(make_table):
    a, b = make_table(folds=1), make_table(2.5, seed=1, folds=1)
    gap = (a.label == a.prediction).astype(float) - (b.label == b.prediction)
    error = np.linalg.norm([gap[a.patient != name].mean() - gap.mean() for name in a.patient.unique()])
    freedom = 1 / (a.patient.value_counts(normalize=True) ** 2).sum() - 1
    found = compare(a, b).comparison("a", "b")
    assert found.p == pytest.approx(2 * stats.t.sf(abs(gap.mean()) / error, freedom))
    assert found.ci == pytest.approx(stats.t.interval(0.95, freedom, gap.mean(), error))


@pytest.mark.parametrize("seeds_of_b", [3, 2])
def test_one_lucky_training_is_not_a_verdict(make_table, seeds_of_b):
    seeds = [make_table(skill, folds=1, patients=900).assign(repeat=i) for i, skill in enumerate([4, 2, 2])]
    b = make_table(seed=1, folds=1, patients=900, repeats=seeds_of_b)
    assert compare(seeds[0], b[b["repeat"] == 0]).comparison("a", "b").p < 1e-6
    assert compare(pd.concat(seeds), b).comparison("a", "b").p > 0.2


@each_design
def test_identical_predictions_give_a_p_of_one_and_an_interval_around_zero(make_table, design):
    for found in compare(make_table(**design), make_table(**design)).comparisons:
        assert (found.difference, found.p, found.p_holm) == (0, 1, 1)
        assert -0.1 < found.ci[0] < 0 < found.ci[1] < 0.1


def test_a_perfect_score_gets_the_exact_interval_of_its_patients(make_table):
    perfect = with_errors(make_table(folds=1).drop_duplicates("patient"), wrong=lambda label: label == "")
    summary = compare(perfect, with_errors(perfect, wrong=perfect.label != ""))
    assert summary.methods["a"].metrics["oa"].ci == pytest.approx(stats.binomtest(60, 60).proportion_ci())
    assert summary.methods["b"].metrics["oa"].ci == pytest.approx(stats.binomtest(0, 60).proportion_ci())


def test_one_wrong_scan_does_not_raise_the_lower_bound(make_table):
    table = make_table()
    summary = compare(with_errors(table, table.index < 0), with_errors(table, table.index == 0))
    perfect, nearly = (scores.metrics["oa"].ci for scores in summary.methods.values())
    assert nearly[0] < perfect[0] < 0.95
    assert summary.comparison("a", "b").p > 0.3


@pytest.mark.parametrize("patients", [2, 5, 6, 12])
def test_the_same_gap_in_every_patient_gets_the_sign_test(make_table, patients):
    table = make_table(folds=1, patients=patients).drop_duplicates("patient")
    found = compare(with_errors(table, table.index < 0), with_errors(table, table.index >= 0)).comparisons[0]
    assert found.p == pytest.approx(stats.binomtest(patients, patients).pvalue)
    assert (found.ci[0] > 0) == (found.p < 0.05)


def test_the_only_patient_of_a_class_cannot_decide_a_verdict(make_table):
    table = make_table(folds=1).query("label != 'C' or patient == 'patient14'")
    found = compare(with_errors(table, table.index < 0), with_errors(table, table.label == "C"))
    assert found.comparison("a", "b", "os").p > 0.2


@pytest.mark.parametrize(("design", "cohort", "noisy"), [(0, 0, False), (1, 0, True), (3, 1, True)])
def test_simulated_error_rates_stay_near_their_levels(design, cohort, noisy):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "verdict.py"))
    scenario = benchmark["DESIGNS"][design], benchmark["COHORTS"][cohort], noisy
    rates = benchmark["simulate"](*scenario, studies=200, seed=2).groupby("test").mean(numeric_only=True)
    ours = rates.loc["hctnet"]
    slack = 100 * (0.07 * 0.93 / 200) ** 0.5  # one standard error of so few studies
    assert ours.false_positives <= 7 + slack
    assert min(ours.coverage, ours.difference_coverage) >= 93 - slack
    assert ours.power > 15
    assert rates.loc["patient bootstrap"].false_positives > 7 + slack  # so a poor test would be caught


@pytest.mark.parametrize(("metric", "patients"), [("os", 2), ("oa", 4), ("oa", 5)])
def test_a_gap_in_a_handful_of_patients_gets_the_exact_tests_p(make_table, metric, patients):
    table = make_table(folds=1, patients=300).drop_duplicates("patient")
    table = pd.concat([table[table.label != "C"], table[table.label == "C"][:patients]])
    summary = compare(with_errors(table, table.index < 0), with_errors(table, table.label == "C"))
    found = summary.comparison("a", "b", metric)
    assert found.p == pytest.approx(stats.binomtest(patients, patients).pvalue)
    assert found.ci[0] <= 0


def test_five_patients_do_not_decide_precision_though_they_change_what_others_count_for(make_table):
    table = make_table(folds=1, patients=100).drop_duplicates("patient")
    few = table.index.isin(table.index[table.label == "A"][:5])
    summary = compare(with_errors(table, table.index < 0), with_errors(table, few))
    assert summary.comparison("a", "b", "op").p >= 2 / 2**5
