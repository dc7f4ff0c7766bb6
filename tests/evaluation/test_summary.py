import json

import pytest
from scipy import stats

from hctnet_ray.config.report import ReportSettings
from hctnet_ray.errors import InputError
from hctnet_ray.evaluation.significance import holm
from hctnet_ray.evaluation.summary import positive_class, summarise

CLASSES = ["A", "B", "C"]


@pytest.fixture
def tables(make_table):
    return {"weak": make_table(0.5), "good": make_table(3, seed=1), "best": make_table(3.1, seed=1)}


def stored(summary):
    return json.loads(json.dumps(summary.to_json(), allow_nan=False))


def test_summary_json_keeps_its_contract_and_names_no_patient(tables):
    summary = summarise(tables, CLASSES, validation=tables, noisy={"good": {20.0: tables["weak"]}})
    content = stored(summary)
    assert content == summary.to_json()
    assert (content["format"], content["classes"], list(content["methods"])) == (1, CLASSES, list(tables))
    for metric in ("oa", "os", "op"):
        entry = content["methods"]["good"][metric]
        assert list(entry) == ["mean", "sd", "ci", "folds"]
        pairs = [c for c in content["comparisons"] if c["metric"] == metric]
        assert [(c["a"], c["b"]) for c in pairs] == [("weak", "good"), ("weak", "best"), ("good", "best")]
        assert [c["p_holm"] for c in pairs] == pytest.approx(holm([c["p"] for c in pairs]))
        other = content["methods"]["best"][metric]
        assert pairs[2]["difference"] == pytest.approx(entry["mean"] - other["mean"])
        assert pairs[2]["p_paired_t"] == pytest.approx(stats.ttest_rel(entry["folds"], other["folds"]).pvalue)
    assert "patient1" not in str(content)
    assert ".png" not in str(content)


def test_the_verdict_separates_real_gaps_from_chance(tables):
    summary = summarise(tables, CLASSES)
    verdict = summary.verdict
    assert (verdict.best, verdict.beats, verdict.not_separated) == ("best", ("weak",), ("good",))
    forward, backward = summary.comparison("weak", "best"), summary.comparison("best", "weak")
    assert (backward.difference, backward.ci[0]) == (-forward.difference, -forward.ci[1])


def test_a_reference_limits_the_pairs(tables):
    summary = summarise(tables, CLASSES, ReportSettings(reference="weak", metric="os"))
    assert {(c.a, c.b) for c in summary.comparisons} == {("good", "weak"), ("best", "weak")}
    assert summary.comparison("best", "good") is None
    assert summary.comparison("best", "weak").metric == "os"


def test_row_order_and_column_types_change_nothing(tables):
    text = dict.fromkeys(["image", "patient", "label", "prediction"], "category")
    other = {label: table.sample(frac=1, random_state=0).astype(text) for label, table in tables.items()}
    for ours, theirs in zip(*(summarise(t, CLASSES).comparisons for t in (tables, other)), strict=True):
        assert ours == theirs


@pytest.mark.parametrize(
    ("design", "scope", "note"),
    [
        ({"folds": 10, "tested": 8}, "methods", None),
        ({"folds": 1, "repeats": 3}, "training_set", "as trained on these patients"),
        ({"hold_out": True}, "training_set", "as trained on these patients"),
        ({"folds": 1}, "fitted_models", "these fitted models only"),
    ],
)
def test_the_summary_says_what_its_verdict_is_about(make_table, design, scope, note):
    summary = summarise({"alone": make_table(**design)}, CLASSES)
    assert (summary.verdict.scope, summary.verdict.best, summary.comparisons) == (scope, "alone", [])
    assert [note in text for text in summary.notes] == ([True] if note else [])


def test_a_class_never_predicted_makes_op_null(tables):
    weak = tables["weak"]
    weak.loc[(weak.fold == 2) & (weak.prediction == "C"), "prediction"] = "A"
    summary = summarise(tables, CLASSES, ReportSettings(metric="op"))
    op = stored(summary)["methods"]["weak"]["op"]
    assert (op["mean"], op["sd"], op["ci"]) == (None, None, None)
    assert [value is None for value in op["folds"]] == [False, False, True, False, False]
    assert summary.comparison("weak", "good").p is None
    assert summary.comparison("weak", "good", "oa").p < 0.05
    assert summary.verdict.ranking == ("best", "good")
    assert summary.notes == ["OP of weak is undefined: it predicted no C scan in fold 2."]


def test_an_entry_that_lacks_a_fold_has_no_mean_and_no_rank(tables):
    tables["best"], tables["weak"] = tables["best"].query("fold != 1"), tables["weak"].iloc[:0]
    summary = summarise(tables, CLASSES)
    oa = stored(summary)["methods"]["best"]["oa"]
    assert (oa["mean"], oa["ci"], oa["folds"][1]) == (None, None, None)
    assert oa["folds"][0] > 0.5
    assert (summary.verdict.ranking, summary.methods["best"].missing) == (("good",), ((1, 0),))
    assert all(c.p is None for c in summary.comparisons)
    assert "best has no result in fold 1" in summary.notes[1]


def test_a_fold_that_every_entry_lacks_is_still_missed(make_table):
    summary = summarise({"m": make_table().query("fold != 4")}, CLASSES, failed={"m": [(4, 0)]})
    assert (summary.methods["m"].metrics["oa"].mean, summary.verdict.best) == (None, None)


def test_one_entrys_failed_refit_leaves_the_others_validation_scores(make_table):
    refit = make_table(folds=1).assign(fold=5)
    validation = {"done": make_table(), "failed": make_table().query("fold != 2")}
    tests = {"done": refit, "failed": refit.iloc[:0]}
    summary = summarise(tests, CLASSES, validation=validation, failed={"failed": [(5, 0)]})
    assert summary.validation["done"].metrics["oa"].mean > 0.5
    assert summary.validation["failed"].metrics["oa"].mean is None


def test_a_missing_repeat_is_named_and_its_fold_keeps_its_weight(make_table):
    table = make_table(repeats=2).query("fold != 0 or repeat != 1")
    summary = summarise({"m": table}, CLASSES, failed={"m": [(0, 1)]})
    right = table.label == table.prediction
    assert summary.methods["m"].metrics["oa"].mean == pytest.approx(right.groupby(table.fold).mean().mean())
    assert "lacks 1 of 10 runs" in summary.notes[0]


def test_noisy_scores_are_tested_against_clean_ones(tables):
    noisy = {"good": {10.0: tables["weak"], 40.0: tables["good"]}}
    mild, strong = summarise(tables, CLASSES, noisy=noisy).noise["good"]
    assert (mild.psnr, mild.comparisons["oa"].p) == (40, 1)
    drop = strong.comparisons["oa"]
    assert drop.difference == pytest.approx(strong.scores.metrics["oa"].mean - mild.scores.metrics["oa"].mean)
    assert drop.p_holm == pytest.approx(2 * drop.p)
    assert drop.significant


@pytest.mark.parametrize(
    ("classes", "positive"),
    [
        (["glaucoma", "Normal"], "glaucoma"),
        (["healthy", "sick"], "sick"),
        (["Glaucoma", "Non-Glaucoma"], "Glaucoma"),
        (["DR", "no_DR"], "DR"),
        (["cases", "controls"], "cases"),
        (["healthy", "normal-tension glaucoma"], "normal-tension glaucoma"),
        (["0", "1"], "1"),
        (CLASSES, None),
    ],
)
def test_the_default_positive_class_is_not_the_healthy_one(classes, positive):
    assert positive_class(classes, None) == positive


@pytest.mark.parametrize(
    ("classes", "settings", "message"),
    [
        (CLASSES, {"reference": "bets"}, "Use one of: weak, good, best"),
        (CLASSES, {"positive": "A"}, "needs two classes"),
        (["A", "B"], {"positive": "a"}, "Use A or B"),
        (["A", "B"], {}, "label 'C' is not a class"),
    ],
)
def test_bad_input_names_its_fix(tables, classes, settings, message):
    with pytest.raises(InputError, match=message):
        summarise(tables, classes, ReportSettings(**settings))


def test_a_row_without_a_patient_is_refused(make_table):
    table = make_table()
    table.loc[3, "patient"] = None
    with pytest.raises(InputError, match="'patient' is empty"):
        summarise({"m": table}, CLASSES)


def test_folds_that_divide_patients_count_every_scan_and_are_no_hold_out(make_table):
    table = make_table().groupby("patient").filter(lambda rows: len(rows) > 1).reset_index(drop=True)
    summary = summarise({"m": table.assign(fold=table.groupby("patient").cumcount() % 2)}, CLASSES)
    assert (summary.methods["m"].scans, summary.verdict.scope) == (len(table), "methods")


def test_a_fold_for_each_patient_gives_a_few_short_notes(tables):
    alone = {label: table.assign(fold=table.patient.str[7:].astype(int)) for label, table in tables.items()}
    notes = summarise(alone, CLASSES).notes
    assert len(notes) == 4 and max(map(len, notes)) < 250
    assert notes[0].startswith(
        "OS is undefined: there was no A scan in folds 1, 2, 4, 5, 7, and 35 more; no B"
    )
