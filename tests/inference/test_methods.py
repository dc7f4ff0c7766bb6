"""Hand-crafted methods, hybrids and users' own networks."""

import importlib
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from hctnet_ray import InputError, cross_validate, evaluate, export, load_model, predict
from hctnet_ray.config.data import DataSettings
from hctnet_ray.data.circle_phantoms import write_circle_phantoms

METHODS = ["handcrafted-svm", "hybrid"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """One scan has no mask."""
    path = write_circle_phantoms(tmp_path_factory.mktemp("circles"), 9, 1, (96, 160))
    rows = pd.read_csv(path)
    rows.loc[0, "mask"] = ""
    rows.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def glaucoma(without_ray, table, tiny, tmp_path_factory):
    with without_ray():
        out = tmp_path_factory.mktemp("glaucoma")
        return cross_validate(table, out, methods=METHODS, final="hybrid", quiet=True, **tiny)


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_model_gives_its_stored_predictions(glaucoma, table, method):
    stored = glaucoma.predictions(method).query("fold == 2")
    found = load_model(glaucoma.folder, method=method, fold=2, calibrated=False).predict(table)
    rows = found.set_index("image").loc[stored["image"]]
    np.testing.assert_allclose(rows["p_glaucoma"], stored["p_glaucoma"], atol=1e-5)
    assert found["note"].str.contains("thickness was left out for the scan").sum() == 1


def test_the_default_is_the_best_method_by_validation_score(glaucoma):
    scores = {label: s.metrics["oa"].mean for label, s in glaucoma.summary.validation.items()}
    assert len(set(scores.values())) > 1
    assert scores[load_model(glaucoma.folder).label] == max(scores.values())


def test_a_final_hybrid_has_a_final_extractor(glaucoma, table):
    card = (glaucoma.folder / "models/hybrid/final/extractor/model.json").read_text()
    assert '"patients": 18' in card
    assert (
        load_model(glaucoma.folder, method="hybrid", fold="final").predict(table)["prediction"] != ""
    ).all()


def test_scans_without_the_masks_that_a_model_needs_are_refused(glaucoma, table):
    model, file = (
        load_model(glaucoma.folder, method=METHODS[0]),
        table.parent / pd.read_csv(table)["image"][1],
    )
    for scan in file, np.asarray(Image.open(file)):
        with pytest.raises(InputError, match="features that these scans lack"):
            model.predict(scan)


def test_hand_crafted_methods_evaluate_but_have_no_map_and_no_export(glaucoma, tmp_path):
    other = write_circle_phantoms(tmp_path / "other", 3, 1, (96, 160), seed=5)
    apart = DataSettings(independent_ids=True)
    done = evaluate(glaucoma.folder, other, tmp_path / "out", methods=METHODS[0], settings=apart, quiet=True)
    expected = load_model(glaucoma.folder, method=METHODS[0]).predict(other)["p_glaucoma"]
    np.testing.assert_allclose(done.predictions("handcrafted-svm-ensemble")["p_glaucoma"][:6], expected)
    assert "thickness is in pixels" in done.report.read_text()
    tally = predict(glaucoma.folder, other, tmp_path / "p.csv", method="hybrid", explain=tmp_path / "maps")
    assert any("has no map" in note for note in tally.notes) and tally.predictions.total() == 6
    with pytest.raises(InputError, match=r"hand-crafted.*--method glaucoma-cnn"):
        export(glaucoma.folder, tmp_path / "m.onnx", method="hybrid")


def test_masks_of_another_scanner_are_read_with_their_own_pixel_size_and_values(
    table, hctnet, tmp_path, trained
):
    options = {"methods": METHODS[0], "folds": 3, "settings": {"features.pixel_um": 20}, "quiet": True}
    study = cross_validate(table, tmp_path / "study", **options).folder
    assert "descriptors of some training scans" in (study / "models" / METHODS[0] / "README.md").read_text()
    other = write_circle_phantoms(tmp_path / "other", 3, 1, (96, 160), seed=5)

    def answers(*settings):
        status, printed = hctnet(
            "predict", study, other, "--out", tmp_path / "p.csv", *(f"--set=features.{s}" for s in settings)
        )
        assert (status, "taken as 20 µm" in printed) == (0, "pixel_um" not in str(settings))
        return pd.read_csv(tmp_path / "p.csv")["p_glaucoma"]

    usual, thinner = answers(), answers("pixel_um=10")
    assert thinner.mean() > usual.mean()
    models = (load_model(study, fold=1, masks={"pixel_um": um}) for um in (20, 100))  # it kept a thickness
    right, wrong = (model.predict(other)["unfamiliar"].mean() for model in models)
    assert right < wrong == 1
    flags = load_model(study, fold=1, masks={"pixel_um": 100}).predict(table).set_index("image")["unfamiliar"]
    assert flags[pd.read_csv(table).dropna(subset="mask")["image"]].all()  # beside a scan without a mask
    for name in pd.read_csv(other)["mask"]:
        mask = np.asarray(Image.open(other.parent / name))
        Image.fromarray(np.where(mask == 0, np.uint8(7), mask)).save(other.parent / name)
    assert answers("rnfl_values=7").equals(usual)
    flags = ["--independent-ids", "--set", "features.rnfl_values=7", "--set", "features.pixel_um=10"]
    assert hctnet("evaluate", study, other, "--out", tmp_path / "out", *flags)[0] == 0
    scored = pd.read_parquet(tmp_path / "out" / "predictions" / f"{METHODS[0]}-ensemble.parquet")
    np.testing.assert_allclose(scored["p_glaucoma"][:6], thinner, atol=1e-6)
    assert "which is kept" in hctnet("evaluate", study, other, "--out", tmp_path / "out", *flags[:3])[1]


def test_a_factory_is_imported_only_when_it_is_named(phantom_folder, tiny, tmp_path, monkeypatch, trained):
    layers = "nn.Conv2d(1, 4, 3), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(4, classes)"
    (tmp_path / "own_net.py").write_text(
        f"from torch import nn\ndef build(classes): return nn.Sequential({layers})"
    )
    monkeypatch.chdir(tmp_path)
    study = cross_validate(phantom_folder, "out", methods="own_net:build", quiet=True, **tiny)
    assert "where the evidence" in study.report.read_text()
    del sys.modules["own_net"]
    with pytest.raises(InputError, match="--factory own_net:build"):
        load_model("out")
    with pytest.raises(InputError, match="--methods own_net:build"):
        cross_validate(phantom_folder, "tuned", init_from="out")
    assert "own_net" not in sys.modules
    assert len(load_model("out", factory="own_net:build").predict(phantom_folder)) == 36
    del sys.modules["own_net"]
    (tmp_path / "own_net.py").unlink()
    importlib.invalidate_caches()
    with pytest.raises(InputError, match="Cannot import own_net"):
        load_model("out", factory="own_net:build")
