import json

import numpy as np
import pandas as pd
import pytest

from hctnet_ray.errors import InputError
from hctnet_ray.study.compare import compare


def table(wrong_every=5):
    row = np.arange(60)
    truth = row // 2 % 2
    answer = np.where(row % wrong_every, truth, 1 - truth)
    names = np.array(["DME", "NORMAL"])
    p = np.where(answer, 0.1, 0.6) + row / 200
    return pd.DataFrame(
        {
            "fold": row // 20,
            "image": [f"scan{n}.png" for n in row],
            "patient": row // 2,
            "label": names[truth],
            "prediction": names[answer],
            "p_DME": p,
            "p_NORMAL": 1 - p,
        }
    )


@pytest.fixture
def run(tmp_path):
    def compare_with(other, suffix="csv", out="out", first=None, csv=None, **options):
        (table(10) if first is None else first).to_csv(tmp_path / "a.csv", index=False)
        path = tmp_path / f"b.{suffix}"
        other.to_csv(path, index=False, **csv or {}) if suffix == "csv" else other.to_parquet(path)
        return compare([tmp_path / "a.csv", str(path)], tmp_path / out, **options)

    return compare_with


def test_five_columns_are_enough_and_stems_name_the_methods(run, tmp_path):
    run(table().iloc[:, :5], "parquet")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert {name: m["oa"]["mean"] for name, m in summary["methods"].items()} == pytest.approx(
        {"a": 0.9, "b": 0.8}
    )
    assert summary["methods"]["b"]["auc"]["mean"] is None
    assert summary["comparisons"][0]["difference"] == pytest.approx(0.1)
    assert not summary["warnings"] and not summary["synthetic"]
    page = (tmp_path / "out/report.html").read_text()
    assert "It leads b by 10.0 points" in page and "scan1.png" not in page and str(tmp_path) not in page


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (
            lambda t: t.sample(frac=1, random_state=0),
            {"csv": {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}},
        ),
        (lambda t: t.rename(columns=str.upper).assign(p_id="x"), {}),
        (
            lambda t: t.assign(
                prediction=" " + t["prediction"].str.lower(), fold="Fold " + t["fold"].astype(str)
            ),
            {},
        ),
        (lambda t: t.drop(columns="p_NORMAL"), {}),
        (lambda t: t.assign(fold="split_" + t["fold"].astype(str), split="test"), {}),
        (lambda t: t.assign(fold=t["fold"].map(dict(enumerate("ABC"))))[::-1], {}),
        (lambda t: t.set_index("image", drop=False), {"suffix": "parquet"}),
        (lambda t: t.rename(columns={"p_DME": "P Dme", "p_NORMAL": "prob.normal"}), {}),
        (
            lambda t: t.astype({"fold": float, "patient": float, "label": "category"}).set_index("image"),
            {"suffix": "parquet"},
        ),
    ],
)
def test_a_table_saved_another_way_gives_the_same_scores(run, change, options):
    methods = run(change(table()), first=table(), **options).to_json()["methods"]
    assert methods["b"]["confusions"] == methods["a"]["confusions"]
    for metric in ("oa", "auc", "ece"):
        assert methods["b"][metric]["folds"] == pytest.approx(methods["a"][metric]["folds"])


def edited(column, value, rows=3):
    frame = table().astype({column: object})
    frame.loc[rows, column] = value
    return frame


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (
            table().assign(fold=lambda t: t["fold"] + 1),
            "folds: the first has '0', '1', '2', the second '1', '2', '3'",
        ),
        (table().drop(3), "scans: in fold 0, only the first has 'scan3.png'"),
        (edited("fold", 1), "scans: in fold 0, only the first has 'scan3.png'"),
        (
            edited("patient", 77),
            "patients, for 1 scan: 'scan3.png' has '1' in the first and '77' in the second",
        ),
        (edited("label", "DME"), "labels, for 1 scan: 'scan3.png' has 'NORMAL' in the first and 'DME'"),
        (edited("image", "scan4.png"), "'scan4.png' more than once in a fold"),
        (edited("image", "scan44.png"), "'scan44.png' more than one patient or label"),
        (edited("prediction", None), "'prediction' is empty in 1 row, first in data row 4"),
        (edited("fold", "1.5"), "'fold' holds '1.5'"),
        (edited("p_DME", 93), "'p_DME' must hold a probability .* data row 4 has 93"),
        (edited("p_DME", None), "'p_DME' must hold a probability"),
        (table().assign(prediction=1), r"predictions \('1'\) are not among the labels"),
        (table().assign(repeat=[1] + [0] * 59), "repeat 0 of fold 0 has 19 of that fold's 20 scans"),
        (table().drop(columns="patient"), "column 'patient'"),
        (table().rename(columns={"p_DME": "p_0", "p_NORMAL": "p_1"}), "'p_0', 'p_1' name no class"),
        (table().assign(Split=["train", "test"] * 30), "'Split' marks some rows as 'train'"),
        (table().iloc[:0], "has no rows"),
    ],
)
def test_tables_that_cannot_be_compared_are_refused_with_the_cause(run, tmp_path, other, message):
    with pytest.raises(InputError, match=message):
        run(other)
    assert not (tmp_path / "out").exists()


def test_bad_arguments_are_refused_with_the_cause(run, tmp_path):
    for options, message in [
        ({"metric": "auc"}, "oa, os or op"),
        ({"reference": "z"}, "a, b"),
        ({"positive": "z"}, "DME or NORMAL"),
    ]:
        with pytest.raises(InputError, match=message):
            run(table(), **options)
    (tmp_path / "a.parquet").write_text("not Parquet")
    for files, message in [
        (["a.csv", "a.parquet"], "both be the method 'a'"),
        (["a.parquet"], "as Parquet"),
        (["z.csv"], "no file"),
    ]:
        with pytest.raises(InputError, match=message):
            compare([tmp_path / name for name in files], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_options_and_repeats_reach_the_statistics(run):
    repeated = pd.concat([table(5).assign(repeat=0), table(4).assign(repeat=1)])
    summary = run(repeated, metric="OS", reference="a", positive="normal")
    assert (summary.verdict.metric, summary.reference, summary.positive) == ("os", "a", "NORMAL")
    assert summary.methods["b"].metrics["oa"].mean == pytest.approx(0.775)


@pytest.mark.parametrize("name", ["study.yaml", "splits.csv", "summary.json", "report.html"])
def test_another_commands_folder_is_never_overwritten(run, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("kept")
    with pytest.raises(InputError, match="Choose another --out"):
        run(table())
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["kept"]


def test_a_comparison_can_be_run_again_but_loses_no_method(run, tmp_path):
    assert run(table()).to_json() == run(table()).to_json()
    with pytest.raises(InputError, match="holds a comparison with 'b'"):
        compare([tmp_path / "a.csv"], tmp_path / "out")


def test_signs_of_a_leak_or_a_mix_up_stand_beside_the_answer(run, tmp_path):
    by_scan = table().assign(fold=np.arange(60) % 3)
    swapped = by_scan.rename(columns={"p_DME": "p_NORMAL", "p_NORMAL": "p_DME"})
    swapped.attrs["synthetic"] = True
    notes = " ".join(run(swapped, "parquet", first=by_scan).notes)
    for phrase in ("Synthetic data.", "divide the scans of 30 patients", "Most predictions of b are not"):
        assert phrase in notes and phrase in (tmp_path / "out/report.html").read_text()


def test_scores_that_are_no_probabilities_are_pointed_out(run):
    notes = " ".join(run(table().assign(p_NORMAL=0.9, p_DME=0.8)).notes)
    assert "Most probabilities of b do not add up to 1" in notes and "probabilities of a" not in notes


def test_numbered_classes_are_in_the_order_of_their_numbers(run):
    numbered = table().iloc[:, :5].assign(label=np.arange(60) % 12, prediction=np.arange(60) % 12)
    summary = run(numbered.assign(prediction=10.0), "parquet", first=numbered)
    assert summary.classes == tuple(map(str, range(12)))
    assert summary.methods["b"].per_class["10"]["sensitivity"].mean == 1


def test_lists_a_fold_for_each_row_and_a_strange_mark_are_refused(run, tmp_path):
    with pytest.raises(InputError, match="'prediction' holds lists"):
        run(table().assign(prediction=[[0.2, 0.8]] * 60), "parquet")
    with pytest.raises(InputError, match="2,040 runs, and the limit is 2,000"):
        run(pd.concat([table()] * 34).assign(fold=range(2040)))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/comparison.json").write_text("[]")
    with pytest.raises(InputError, match="not this command's"):
        run(table())
