import base64
import csv
import json
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, precision_score, recall_score

from hctnet_ray.config.report import ReportSettings
from hctnet_ray.data.tables import read_table
from hctnet_ray.reporting.report import write_report

HOSTILE = ("<script>alert(1)</script>", "=1+1", r"$\bad{&}_%$ [red]", "_黄斑\x01")


def svg_text(path):
    return [text.strip() for text in ElementTree.parse(path).getroot().itertext() if text.strip()]


@pytest.fixture(scope="module")
def full(make_results, tmp_path_factory):
    results = make_results({"vit": 0.5, "hctnet": 2.5}, ("glaucoma", "normal"), repeats=2, full=True)
    folder = tmp_path_factory.mktemp("full")
    return results, folder, write_report(results, folder)


def test_every_table_and_figure_is_in_the_page_and_a_file(full):
    _, folder, _ = full
    tables = {"scores", "two-class", "comparisons", "paired-t-test", "noise", "cost", "data", "features-vit"}
    figures = {"ranking", "ablation", "noise", "roc", "reliability", "thickness", "thickness-correlation"}
    figures |= {
        f"{kind}-hctnet"
        for kind in ("confusion", "examples", "learning", "search-settings", "search-progress")
    }
    page = (folder / "report.html").read_text()
    for name in tables:
        assert f"tables/{name}.csv" in page
        assert r"\toprule" in (folder / f"tables/{name}.tex").read_text()
        assert len(pd.read_csv(folder / f"tables/{name}.csv"))
    for name in figures:
        assert base64.b64encode((folder / f"figures/{name}.svg").read_bytes()).decode() in page


def test_the_tables_hold_what_scikit_learn_computes(full):
    results, folder, _ = full
    test = results.entries[0].test
    runs = [run for _, run in test.groupby(["fold", "repeat"])]
    row = pd.read_csv(folder / "tables/scores.csv").set_index(["Method", "Class"]).loc["vit", "normal"]
    for column, metric in (("Sensitivity (%)", recall_score), ("Precision (%)", precision_score)):
        expected = np.mean([metric(run["label"], run["prediction"], pos_label="normal") for run in runs])
        assert row[column] == pytest.approx(100 * expected)
    assert row["OA (%)"] == pytest.approx(100 * (test["label"] == test["prediction"]).mean())
    assert row["OA (%) low"] < row["OA (%)"] < row["OA (%) high"]

    fold = test[test["fold"] == 1]
    counts = pd.read_csv(folder / "tables/confusion.csv").query("Method == 'vit' and Fold == 1")["Scans"]
    assert counts.tolist() == confusion_matrix(fold["label"], fold["prediction"]).ravel().tolist()
    drawn = svg_text(folder / "figures/confusion-vit.svg")
    assert drawn[drawn.index("Fold 2") - 4 : drawn.index("Fold 2")] == list(map(str, counts))

    data = pd.read_csv(folder / "tables/data.csv").set_index(["Fold", "Role", "Class"])
    assert data.loc[("1", "test", "normal"), ["Scans", "Patients"]].tolist() == [40, 20]


def test_the_two_class_table_scores_validation_and_test_for_the_positive_class(full):
    results, folder, _ = full
    table = pd.read_csv(folder / "tables/two-class.csv").set_index(["Set", "Method"])
    for name, rows in (("Validation", results.entries[0].validation), ("Test", results.entries[0].test)):
        expected = recall_score(rows["label"], rows["prediction"], pos_label="glaucoma")
        assert table.loc[(name, "vit"), "Sensitivity (%)"] == pytest.approx(100 * expected)
    assert "with glaucoma as the positive class" in (folder / "report.html").read_text()


def test_every_file_says_that_the_data_is_synthetic_and_names_no_scan_or_patient(full):
    _, folder, summary = full
    for path in [folder / "report.html", *folder.glob("*/*")]:
        text = path.read_text()
        assert "synthetic" in text.lower(), path.name
        assert "secret" not in text and str(folder) not in text, path.name
    assert json.loads((folder / "summary.json").read_text())["synthetic"] is True
    assert summary.notes[:2] == ["Synthetic data.", "The settings were chosen on these patients."]


def test_real_data_is_not_called_synthetic(make_results, tmp_path):
    write_report(make_results({"a": 1}), tmp_path)
    for path in [tmp_path / "report.html", *tmp_path.glob("*/*")]:
        assert "synthetic" not in path.read_text().lower()


def test_rebuilding_removes_stale_files_and_no_others(full, tmp_path):
    results, folder, _ = full
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    mine = tmp_path / "figures/examples-for-my-talk.svg"
    shutil.copy(tmp_path / "figures/examples-vit.svg", mine)
    plain = replace(
        results, entries=results.entries[:1], searches={}, settings=ReportSettings(examples=False)
    )
    write_report(plain, tmp_path)
    assert list(tmp_path.glob("figures/examples*")) == [mine]
    assert not list(tmp_path.glob("*/*hctnet*"))
    pictures = re.findall(r"base64,([^\"]+)", (tmp_path / "report.html").read_text())
    assert pictures and not any(b"<image" in base64.b64decode(picture) for picture in pictures)


def test_the_same_results_give_the_same_files_whatever_the_callers_style(make_results, tmp_path):
    results = make_results({"a": 1, "b": 2})
    write_report(results, tmp_path / "first")
    with mpl.rc_context({"text.usetex": True, "figure.facecolor": "black", "savefig.bbox": "tight"}):
        write_report(results, tmp_path / "second")
        assert mpl.rcParams["figure.facecolor"] == "black"
    assert (tmp_path / "first/report.html").read_text() == (tmp_path / "second/report.html").read_text()


def test_names_stay_text_in_every_format(make_results, tmp_path):
    results = make_results(dict.fromkeys(("../a$x$", "../A$x$", "@b"), 2), HOSTILE, full=True)
    write_report(replace(results, searches={}), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page

    assert read_table(tmp_path / "tables/scores.csv")["Class"][:4].tolist() == list(HOSTILE)
    for path in tmp_path.glob("tables/*.csv"):
        with path.open(newline="") as file:
            assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(("=", "@"))]
    assert r"\$\textbackslash{}bad\{\&\}\_\%\$ {[}red{]}" in (tmp_path / "tables/scores.tex").read_text()

    assert all(svg_text(path) for path in tmp_path.glob("figures/*"))
    assert {"../a$x$", "=1+1", HOSTILE[2], "_黄斑"} <= set(svg_text(tmp_path / "figures/roc.svg"))
    assert len(list(tmp_path.glob("figures/confusion-*"))) == 3


@pytest.mark.parametrize(("calibrated", "kind"), [(True, "Calibrated"), (False, "Uncalibrated")])
def test_one_training_has_no_paired_t_and_its_probabilities_are_named_rightly(
    make_results, tmp_path, calibrated, kind
):
    write_report(replace(make_results({"a": 1, "b": 2}, folds=1), calibrated=calibrated), tmp_path)
    assert f">{kind} probabilities of all runs" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "tables/comparisons.csv").exists() and not list(tmp_path.glob("tables/paired*"))


def test_failed_runs_are_gaps_and_never_averaged_over(make_results, tmp_path):
    results = make_results({"whole": 1, "partial": 3, "none": 3})
    whole, partial, none = results.entries
    partial = replace(partial, test=partial.test.query("fold != 1"), failed=[(1, 0)])
    none = replace(none, test=pd.DataFrame(), failed=[(0, 0), (1, 0), (2, 0)])
    write_report(replace(results, entries=[whole, partial, none]), tmp_path)
    folds = pd.read_csv(tmp_path / "tables/folds.csv").query("Method == 'partial'")
    assert folds["OA (%)"].isna().tolist() == [False, True, False]
    assert pd.read_csv(tmp_path / "tables/scores.csv").dropna()["Method"].unique().tolist() == ["whole"]
    assert "no result" in svg_text(tmp_path / "figures/confusion-partial.svg")
    assert {"incomplete", "no result"} <= set(svg_text(tmp_path / "figures/ranking.svg"))
    assert "partial" not in svg_text(tmp_path / "figures/reliability.svg")


@pytest.mark.parametrize("with_splits", [True, False])
def test_a_study_without_any_result_still_gets_a_report(make_results, tmp_path, with_splits):
    results = make_results({"a": 1})
    lost = replace(results.entries[0], test=pd.DataFrame(), curves=pd.DataFrame(), failed=[(0, 0)])
    write_report(replace(results, entries=[lost], splits=results.splits if with_splits else None), tmp_path)
    assert "there is no verdict" in (tmp_path / "report.html").read_text()


def test_what_is_undefined_is_shown_as_undefined(make_results, tmp_path):
    results = make_results({"a": 1})
    test = results.entries[0].test[["fold", "image", "patient", "label"]].assign(prediction="CNV")
    write_report(replace(results, entries=[replace(results.entries[0], test=test)]), tmp_path)
    assert "DME & 66.67 & 0.00 & undefined" in (tmp_path / "tables/scores.tex").read_text()
    assert pd.read_csv(tmp_path / "tables/further-scores.csv")["AUC"].isna().all()
    assert not (tmp_path / "figures/roc.svg").exists()
    assert not re.search(r">(nan|None)\b", (tmp_path / "report.html").read_text())


@pytest.mark.parametrize(("entries", "classes", "folds"), [(1, 2, 1), (10, 20, 10)])
def test_the_smallest_and_largest_studies_are_reported_whole(make_results, tmp_path, entries, classes, folds):
    names = tuple(f"class {index:02}" for index in range(classes))
    write_report(make_results({f"m{i}": 3 for i in range(entries)}, names, folds, patients=200), tmp_path)
    assert len(pd.read_csv(tmp_path / "tables/scores.csv")) == entries * classes
    assert {f"Fold {folds - 1}", *names} <= set(svg_text(tmp_path / "figures/confusion-m0.svg"))


def test_a_browser_shows_the_answer_first_and_every_figure_without_the_network(full):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    address = (full[1] / "report.html").as_uri()
    quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    requests, errors = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        page = browser.new_page(offline=True, viewport={"width": 1280, "height": 720})
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(address)
        assert page.inner_text("h1") == "hctnet is the best, by more than chance would explain."
        assert page.locator("h1").bounding_box()["y"] < 300
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == len(list(full[1].glob("figures/*"))) and all(widths)
        assert page.evaluate(
            "[...document.querySelectorAll('.scroll')].every(e => e.scrollWidth <= e.clientWidth)"
        )
        page.get_by_text("Confusion matrices: vit").click()
        assert page.get_by_alt_text("Confusion matrices: vit").is_visible()
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        browser.close()
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert not errors
