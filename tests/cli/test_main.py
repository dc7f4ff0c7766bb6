import json
import subprocess
import sys

import pandas as pd
import pytest


def test_help_imports_no_heavy_library():
    code = "import sys, hctnet_ray.cli.main; print({'torch', 'ray', 'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "train.rl=1"], "Did you mean train.lr?"),
        (["--set", "train.lr"], "section.key=value"),
        (["--set", "tune.trials=3"], "hctnet tune"),
        (["--config", "nowhere.yaml"], "Cannot read the study file"),
        (["--folds", "9"], "too few patients"),
        (["--set", "report.reference=vit"], "no entry"),
        (["--gpus-per-run", "1.5"], "resources.gpus_per_run"),
    ],
)
def test_bad_input_exits_with_2_and_its_cause(hctnet, phantom_folder, tmp_path, flags, message):
    status, errors = hctnet("cv", phantom_folder, "--out", tmp_path, *flags)
    assert status == 2
    assert message in errors


def test_cv_report_and_compare_agree(hctnet, phantom_folder, tmp_path, trained):
    size = ["--set", "input.height=32", "--set", "input.width=64", "--preset", "small"]
    status, shown = hctnet("cv", phantom_folder, "--out", tmp_path / "a", "--folds", 3, "--epochs", 1, *size)
    assert (status, len(trained)) == (0, 3)
    assert all(word in shown for word in ("Sensitivity", "OA", "report.html"))
    assert hctnet("report", tmp_path / "a", "--metric", "os")[0] == 0
    assert (
        hctnet("compare", tmp_path / "a" / "predictions" / "hctnet.parquet", "--out", tmp_path / "b")[0] == 0
    )
    ours, theirs = (json.loads((tmp_path / name / "summary.json").read_text()) for name in "ab")
    assert (theirs["methods"]["hctnet"]["oa"], theirs["synthetic"]) == (ours["methods"]["hctnet"]["oa"], True)


def test_report_needs_a_study(hctnet, tmp_path):
    status, errors = hctnet("report", tmp_path)
    assert status == 2
    assert "holds no study" in errors


def test_inspect_prints_one_json_object(hctnet, phantom_folder):
    status, shown = hctnet("inspect", phantom_folder, "--json")
    found = json.loads(shown)
    assert (status, found["images"], found["patients"], found["classes"]["NORMAL"]) == (0, 36, 18, 12)


def test_features_writes_a_row_for_each_scan(hctnet, phantom_folder, tmp_path):
    status, shown = hctnet("features", phantom_folder, "--out", tmp_path / "features.csv")
    assert (status, len(pd.read_csv(tmp_path / "features.csv"))) == (0, 36)
    assert "thickness was left out" in shown


def test_the_cache_is_listed_and_cleared(hctnet, phantom_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HCTNET_CACHE", str(tmp_path))
    hctnet("inspect", phantom_folder)
    assert "audits/" in hctnet("cache")[1]
    hctnet("cache", "--clear")
    assert "audits/" not in hctnet("cache")[1]
