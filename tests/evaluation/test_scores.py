import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from hctnet_ray.config.report import ReportSettings
from hctnet_ray.evaluation.summary import summarise

COLUMNS = ["p_A", "p_B", "p_C"]


def scores_of(table, classes="ABC"):
    return summarise({"m": table}, list(classes)).methods["m"]


def by_fold(table, metric):
    return table.groupby(["fold", "repeat"]).apply(metric).groupby("fold").mean()


def test_each_fold_matches_scikit_learn(make_table):
    table = make_table(repeats=2).sample(frac=1, random_state=0)
    scores = scores_of(table)
    for estimate, metric in [
        (scores.metrics["oa"], lambda t: sk.accuracy_score(t.label, t.prediction)),
        (scores.metrics["os"], lambda t: sk.recall_score(t.label, t.prediction, average="macro")),
        (scores.metrics["op"], lambda t: sk.precision_score(t.label, t.prediction, average="macro")),
        (scores.metrics["f1"], lambda t: sk.f1_score(t.label, t.prediction, average="macro")),
        (scores.metrics["auc"], lambda t: sk.roc_auc_score(t.label, t[COLUMNS], multi_class="ovr")),
        (
            scores.per_class["B"]["specificity"],
            lambda t: sk.recall_score(t.label != "B", t.prediction != "B"),
        ),
    ]:
        expected = by_fold(table, metric)
        assert estimate.folds == pytest.approx(expected.tolist())
        assert (estimate.mean, estimate.sd) == pytest.approx((expected.mean(), expected.std()))
        assert 0 < estimate.ci[0] < estimate.mean < estimate.ci[1] < 1
    third = table[table.fold == 3]
    assert (scores.confusions[3] == sk.confusion_matrix(third.label, third.prediction)).all()
    assert (scores.patients, scores.scans) == (table.patient.nunique(), table.image.nunique())


def test_auc_and_roc_allow_for_tied_probabilities(make_table):
    table = make_table(patients=150).round(1)
    scores = scores_of(table)
    expected = by_fold(table, lambda t: sk.roc_auc_score(t.label == "C", t.p_C))
    assert scores.per_class["C"]["auc"].folds == pytest.approx(expected.tolist())
    roc = scores.roc["C"]
    assert sk.auc(roc.fpr, roc.tpr) == pytest.approx(expected.mean(), abs=2e-3)
    assert (roc.fpr[0], roc.tpr[0], roc.fpr[-1], roc.tpr[-1]) == pytest.approx((0, 0, 1, 1))


def test_the_auc_interval_is_as_wide_as_delongs_for_independent_scans(make_table):
    table = make_table(1.0, classes="AB", patients=300, folds=1).assign(patient=lambda t: t.image)
    wins = table.p_B[table.label == "B"].to_numpy()[:, None] > table.p_B[table.label == "A"].to_numpy()
    error = np.sqrt(wins.mean(1).var() / wins.shape[0] + wins.mean(0).var() / wins.shape[1])
    assert np.ptp(scores_of(table, "AB").binary["auc"].ci) == pytest.approx(2 * 1.96 * error, rel=0.01)


def test_reliability_matches_scikit_learn(make_table):
    table = make_table(folds=1)
    scores = scores_of(table)
    accuracy, confidence = calibration_curve(
        table.label == table.prediction, table[COLUMNS].max(axis=1), n_bins=15
    )
    assert scores.reliability.accuracy == pytest.approx(accuracy)
    assert scores.reliability.confidence == pytest.approx(confidence)
    assert scores.reliability.count.sum() == len(table)
    gap = np.average(abs(accuracy - confidence), weights=scores.reliability.count)
    assert scores.metrics["ece"].mean == pytest.approx(gap)


def test_without_probabilities_only_their_figures_are_undefined(make_table):
    scores = scores_of(make_table().drop(columns=[*COLUMNS, "repeat"]))
    assert [name for name, estimate in scores.metrics.items() if estimate.mean is None] == ["auc", "ece"]
    assert (scores.roc, scores.reliability) == ({}, None)


def test_a_patient_is_judged_by_mean_probability_or_else_by_vote():
    rows = [
        ("1", "A", 0.4),
        ("1", "A", 0.4),
        ("1", "A", 0.9),
        ("2", "B", 0.1),
        ("3", "A", 0.9),
        ("3", "B", 0.9),
    ]
    table = pd.DataFrame(rows, columns=["patient", "label", "p_A"])
    table = table.assign(
        image=table.index, fold=0, p_B=1 - table.p_A, prediction=np.where(table.p_A > 0.5, "A", "B")
    )
    by_patient = scores_of(table, "AB").by_patient
    assert (by_patient.metrics["oa"].mean, by_patient.patients, by_patient.left_out) == (1, 2, 1)
    assert scores_of(table.drop(columns=["p_A", "p_B"]), "AB").by_patient.metrics["oa"].mean == 0.5
    assert scores_of(table.assign(patient="1"), "AB").by_patient is None


@pytest.mark.parametrize("positive", ["A", "B"])
def test_two_class_figures_follow_the_positive_class_in_test_and_validation(make_table, positive):
    test, validation = make_table(classes="AB", folds=1).assign(fold=5), make_table(classes="AB", seed=1)
    summary = summarise(
        {"m": test}, ["A", "B"], ReportSettings(positive=positive), validation={"m": validation}
    )
    for table, scores in ((test, summary.methods["m"]), (validation, summary.validation["m"])):
        for name, metric in {
            "sensitivity": lambda t: sk.recall_score(t.label == positive, t.prediction == positive),
            "specificity": lambda t: sk.recall_score(t.label != positive, t.prediction != positive),
            "f1": lambda t: sk.f1_score(t.label, t.prediction, pos_label=positive),
            "accuracy": lambda t: sk.accuracy_score(t.label, t.prediction),
            "auc": lambda t: sk.roc_auc_score(t.label == positive, t[f"p_{positive}"]),
        }.items():
            assert scores.binary[name].mean == pytest.approx(by_fold(table, metric).mean()), name
