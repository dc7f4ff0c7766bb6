"""Studies that the first release stored of synthetic scans still open whole. See `make_studies.py`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import hctnet_ray
from hctnet_ray.config.presets import SMALL
from hctnet_ray.preprocessing import prepare
from hctnet_ray.preprocessing.decode import decode


@pytest.fixture
def resume(release, tmp_path, trained, monkeypatch):
    """Runs a stored study's own call again on a copy, after its preset has changed."""
    monkeypatch.setitem(SMALL.shared, "train.lr", 0.5)

    def call(name):
        options = json.loads((release / "studies.json").read_text())["studies"][name]
        command = hctnet_ray.tune if "trials" in options else hctnet_ray.cross_validate
        copy = shutil.copytree(release / name, tmp_path / name)
        return command(release / "scans", copy, quiet=True, **options).folder

    return call


def scores(folder):
    methods = json.loads((folder / "summary.json").read_text())["methods"]
    return {
        (label, name): method[name]["folds"] for label, method in methods.items() for name in ("oa", "os")
    }


def stored_files(folder):
    paths = [*folder.glob("runs/*/*.*"), *folder.glob("runs/*/model/*.*"), *folder.glob("search/**/*.json")]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def probabilities(table):
    return table.filter(regex="^p_").to_numpy(float)


@pytest.mark.parametrize("name", ["cv", "tune"])
def test_it_reports_the_same_scores(release, tmp_path, name):
    copy = shutil.copytree(release / name, tmp_path / name)
    (copy / "summary.json").unlink()
    hctnet_ray.report(copy)
    assert scores(copy) == scores(release / name)
    assert "hctnet" in (copy / "report.html").read_text()


@pytest.mark.parametrize("name", ["hctnet", "handcrafted-mlp", "hybrid", "final", "tuned"])
def test_its_models_predict_the_same(release, name):
    choice = json.loads((release / "studies.json").read_text())["models"][name]
    model = hctnet_ray.load_model(**choice | {"source": release / choice["source"]})
    expected = pd.read_csv(release / f"{name}.csv")
    np.testing.assert_allclose(
        probabilities(model.predict(release / "new")), probabilities(expected), atol=1e-4
    )


def test_its_final_model_exports(release, tmp_path):
    hctnet_ray.export(release / "cv", tmp_path / "model.onnx", method="hctnet", fold="final")
    import onnxruntime  # after `export` has turned its telemetry off

    scans = sorted((release / "new").rglob("*.png"))
    pixels = np.stack([prepare(decode(scan), 32, 64, "retina")[0] for scan in scans])
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"scans": pixels})
    np.testing.assert_allclose(found, probabilities(pd.read_csv(release / "final.csv")), atol=1e-4)


@pytest.mark.parametrize("name", ["cv", "tune", "tune-with-graphs"])
def test_it_resumes_with_nothing_retrained(release, resume, trained, name):
    folder = resume(name)
    assert trained == []
    assert stored_files(folder) == stored_files(release / name)
    assert scores(folder) == scores(release / name)


def test_an_interrupted_one_goes_on_from_its_checkpoints(release, resume):
    folder = resume("interrupted")
    begun = list((release / "interrupted").glob("runs/*/curves.json"))
    assert any(len(json.loads(path.read_text())) >= 4 for path in begun)
    for path in begun:
        before = json.loads(path.read_text())
        after = json.loads((folder / path.relative_to(release / "interrupted")).read_text())
        # An epoch's row holds its duration, so one that was trained again would differ.
        assert (after[: len(before)], len(after)) == (before, 40)
