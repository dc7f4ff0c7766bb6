import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from hctnet_ray import InputError, evaluate, load_model, report
from hctnet_ray.config.data import DataSettings


def test_folds_and_the_ensemble_are_scored_on_mapped_classes(study, others, hctnet, tmp_path):
    data = tmp_path / "data"
    for old, new in ("DRUSEN", "sick"), ("FLUID", "sick"), ("NORMAL", "Normal"):
        shutil.copytree(others / old, data / new, dirs_exist_ok=True)
    command = ["evaluate", study.folder, data, "--out", out := tmp_path / "out", "--independent-ids"]
    status, printed = hctnet(*command)
    assert status == 2 and "do not know the class 'sick'" in printed
    assert hctnet(*command, "--map", "DRUSEN=Sick", "--map", "fluid=Sick")[0] == 0

    summary = json.loads((out / "summary.json").read_text())
    assert summary["classes"] == ["NORMAL", "Sick"]
    for label, fold, chosen in ("hctnet", 1, 1), ("hctnet-ensemble", 0, None):
        answers = load_model(study.folder, fold=chosen).predict(data)
        stored = pd.read_parquet(out / "predictions" / f"{label}.parquet")
        rows = stored[stored["fold"] == fold]
        np.testing.assert_allclose(rows["p_Sick"], answers["p_DRUSEN"] + answers["p_FLUID"], atol=1e-6)
        right = (answers["p_NORMAL"] > 0.5) == answers["image"].str.startswith("Normal")
        assert summary["methods"][label]["oa"]["folds"][fold] == pytest.approx(right.mean())
        assert summary["methods"][label]["oa"]["mean"] > 0.7
    page = (out / "report.html").read_text()
    assert "External validation" in page and "where the evidence" in page and "phantom0" not in page
    shutil.rmtree(data)
    (out / "report.html").unlink()
    assert hctnet("report", out)[0] == 0
    assert (out / "report.html").read_text() == page
    assert report(out, metric="os", examples=False).verdict.metric == "os"
    assert not list((out / "examples").iterdir())
    status, printed = hctnet("evaluate", study.folder, others, "--out", out, "--independent-ids")
    assert status == 2 and "which is kept" in printed


@pytest.mark.parametrize(
    ("role", "name", "size"),
    [("train", "x.bmp", (160, 96)), ("validation", "x.bmp", (160, 96)), ("train", "x.jpg", (224, 224))],
)
def test_a_scan_that_a_model_learned_from_is_refused_under_any_name(
    study, moved, scans, others, tmp_path, role, name, size
):
    splits = pd.read_csv(study.folder / "splits.csv")
    data = shutil.copytree(others, tmp_path / "data")
    (data / "NORMAL" / "stranger").mkdir()
    known = Image.open(scans / splits["image"][splits["fold_0"] == role].iloc[0])
    known.resize(size).save(data / "NORMAL" / "stranger" / name)
    with pytest.raises(InputError, match=f"learned from 1 of these 25 scans.*stranger/{name}"):
        evaluate(moved / "fold_0", data, tmp_path / "out", settings=DataSettings(independent_ids=True))
    assert not (tmp_path / "out").exists()


def test_known_patients_are_refused_however_their_ids_are_typed(study, others, tmp_path):
    files = sorted(others.rglob("*.png"))
    table = {
        "image": files,
        "label": [f.parts[-3] for f in files],
        "patient": [f.parts[-2].upper() for f in files],
    }
    pd.DataFrame(table).to_csv(tmp_path / "scans.csv")
    with pytest.raises(InputError, match=r"12 of these patients.*--independent-ids"):
        evaluate(study.folder, tmp_path / "scans.csv", tmp_path / "out")


def test_a_model_that_cannot_tell_what_it_has_seen_is_refused(moved, others, tmp_path):
    (moved / "fold_1" / "seen.safetensors").write_bytes(b"torn")
    with pytest.raises(InputError, match="fold_1 is damaged"):
        evaluate(moved, others, tmp_path / "out")


def test_an_evaluation_never_overwrites_a_study(study, others):
    with pytest.raises(InputError, match="would be overwritten"):
        evaluate(study.folder, others, study.folder)
