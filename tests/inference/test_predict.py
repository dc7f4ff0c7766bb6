import json
import shutil
import subprocess
import sys
import weakref

import numpy as np
import pandas as pd
import pytest
import skimage.data
from PIL import Image

from hctnet_ray import InputError, load_model, predict
from hctnet_ray.inference import model as model_module
from hctnet_ray.inference.sources import Scan
from hctnet_ray.runs.calibration import calibrate, fit_temperature


def shares(table):
    return table.filter(regex="^p_").to_numpy()


@pytest.fixture(scope="module")
def model(study):
    return load_model(study.folder)


def test_a_folds_model_gives_its_stored_test_predictions(study, scans, hctnet, tmp_path):
    out = tmp_path / "p.csv"
    assert hctnet("predict", study.folder, scans, "--fold", 1, "--no-calibration", "--out", out)[0] == 0
    stored = study.predictions("hctnet").query("fold == 1")
    table = pd.read_csv(out)
    assert list(table)[:5] == ["image", "prediction", "p_DRUSEN", "p_FLUID", "p_NORMAL"]
    found = table.set_index("image").loc[stored["image"]]
    assert found["prediction"].tolist() == stored["prediction"].tolist()
    np.testing.assert_allclose(shares(found), shares(stored), atol=1e-6)


def test_the_ensemble_is_the_mean_of_members_calibrated_on_their_own_validation_rows(study, model, others):
    members = []
    for fold, member in enumerate(model.members):
        rows = pd.read_parquet(
            study.folder / "runs" / member.description.provenance.run / "validation.parquet"
        )
        temperature = fit_temperature(shares(rows), pd.Index(model.classes).get_indexer(rows["label"]))
        plain = load_model(study.folder, fold=fold, calibrated=False).predict(others)
        members.append(calibrate(shares(plain), temperature))
    assert len(members) == 3
    np.testing.assert_allclose(shares(model.predict(others)), np.mean(members, 0), atol=1e-6)


def test_calibration_finds_the_true_temperature_and_keeps_doubt_after_few_scans():
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([1, 1, 1], 5000)
    labels = (rng.random((5000, 1)) > truth.cumsum(1)).sum(1)
    assert fit_temperature(calibrate(truth, 1 / 3), labels) == pytest.approx(3, rel=0.08)
    flawless = np.tile([0.8, 0.2], (8, 1))
    assert calibrate(flawless, fit_temperature(flawless, np.zeros(8, int)))[0, 0] == pytest.approx(
        0.9, abs=0.01
    )


def test_paths_arrays_and_tables_give_one_answer_in_the_order_given(model, others, tmp_path):
    files = sorted(others.rglob("*.png"))[::-8]
    arrays = [np.asarray(Image.open(file)) for file in files]
    by_path = model.predict(files)
    assert by_path["image"].tolist() == list(map(str, files))
    pd.DataFrame({"image": files}).to_csv(tmp_path / "list.csv")
    for same in (
        model.predict(np.stack(arrays)),
        model.predict([np.dstack([array] * 3) for array in arrays]),
        model.predict(tmp_path / "list.csv")[::-1],
    ):
        np.testing.assert_allclose(shares(same), shares(by_path), atol=1e-6)
    with pytest.raises(InputError, match="a path or a numpy array"):
        model.predict(Image.fromarray(arrays[0]))
    assert model.predict(arrays[0] / 255)["prediction"].tolist() == by_path["prediction"][:1].tolist()


def test_an_unreadable_file_gets_a_row_and_a_failing_status(study, others, hctnet, tmp_path):
    folder = tmp_path / "new"
    folder.mkdir()
    shutil.copy(min(others.rglob("*.png")), folder / "=good.png")
    (folder / "torn.png").write_bytes(b"\x89PNG")
    status, printed = hctnet("predict", study.folder, folder, "--out", tmp_path / "p.csv")
    good, torn = pd.read_csv(tmp_path / "p.csv").to_dict("records")
    assert (status, good["image"], torn["image"]) == (1, "'=good.png", "torn.png")
    assert "not a whole" in torn["problem"]
    assert pd.isna(torn["prediction"]) and pd.isna(good["problem"])
    assert "1 scan could not be read" in printed and "not a medical device" in printed
    assert hctnet("predict", study.folder, folder / "torn.png")[0] == 1


def test_a_fundus_photograph_and_a_blank_are_flagged_and_scans_are_not(model, others):
    odd = [skimage.data.retina(), np.zeros((96, 160), np.uint8), np.full((96, 160), 60, np.uint8)]
    assert model.predict(odd)["unfamiliar"].all()
    assert not model.predict(others)["unfamiliar"].any()


@pytest.mark.parametrize("layout", ["{label}/{patient}/{name}", "{patient}/{name}", "{patient}/first/{name}"])
def test_a_patients_answer_is_the_mean_of_their_scans(model, others, tmp_path, layout):
    for file in sorted(others.glob("*/phantom000[0-2]/*.png")):
        target = tmp_path / layout.format(label=file.parts[-3], patient=file.parts[-2], name=file.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)
    means = shares(model.predict(tmp_path)).reshape(3, 2, 3).mean(1)
    patients, volumes = model.predict(tmp_path, per="patient"), model.predict(tmp_path, per="volume")
    assert patients["patient"].tolist() == ["phantom0000", "phantom0001", "phantom0002"]
    assert patients["scans"].tolist() == patients.filter(regex="^n_").sum(axis=1).tolist() == [2, 2, 2]
    np.testing.assert_allclose(shares(patients), means, atol=1e-6)
    np.testing.assert_allclose(shares(volumes), means, atol=1e-6)


def test_folders_are_patients_though_only_some_names_tell_theirs(study, model, others, tmp_path):
    def add(name):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(min(others.rglob("*.png")), tmp_path / name)

    for name in "ann/CNV-11-1.png", "bob/DME-12-1.png", "bob/left.png":
        add(name)
    answers = model.predict(tmp_path, per="patient")
    assert answers[["patient", "scans"]].to_numpy().tolist() == [["ann", 1], ["bob", 2]]
    assert predict(study.folder, tmp_path, fold=0).notes == []  # none on classes, which it does not use
    add("bob/DME-13-1.png")
    with pytest.raises(InputError, match="patient cannot be told"):
        model.predict(tmp_path, per="patient")


def test_folders_for_eyes_or_days_are_no_patients(model, others, tmp_path):
    for name in "a/OD/1.png", "a/OS/1.png", "b/17_OD/1.png", "b/17_OS/1.png":
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(min(others.rglob("*.png")), tmp_path / name)
    with pytest.raises(InputError, match="patient cannot be told"):
        model.predict(tmp_path / "a", per="patient")
    assert model.predict(tmp_path / "b", per="patient")["patient"].tolist() == ["17"]


def test_a_lone_folder_is_a_volume_under_its_own_name(model, others):
    assert model.predict(others / "FLUID" / "phantom0001", per="volume")["volume"].tolist() == ["phantom0001"]


def test_a_file_of_several_scans_is_a_volume_of_no_known_patient(model, others, tmp_path):
    first, *rest = (Image.open(file) for file in sorted(others.rglob("*.png"))[:3])
    first.save(path := tmp_path / "eye.tif", save_all=True, append_images=rest)
    assert model.predict(path)["image"].tolist() == ["eye.tif#0", "eye.tif#1", "eye.tif#2"]
    assert model.predict(f"{path}#1")["image"].tolist() == ["eye.tif#1"]
    assert model.predict(path, per="volume")[["volume", "scans"]].to_numpy().tolist() == [["eye.tif", 3]]
    with pytest.raises(InputError, match="patient cannot be told"):
        model.predict(path, per="patient")


def test_only_a_few_batches_of_scans_are_in_memory(study, others, tmp_path, monkeypatch):
    read, pixels, alive = Scan.read, [], []

    def watched(scan):
        pixels.append(weakref.ref(array := read(scan)))
        alive.append(sum(reference() is not None for reference in pixels))
        return array

    monkeypatch.setattr(Scan, "read", watched)
    monkeypatch.setattr(model_module, "BATCH", 3)
    monkeypatch.setattr("hctnet_ray.study.predict.BATCH", 3)
    monkeypatch.setattr("hctnet_ray.data.cores.cores", lambda: 1)
    predict(study.folder, others, tmp_path / "p.csv", fold=0)
    assert len(pd.read_csv(tmp_path / "p.csv")) == len(alive) == 24
    assert max(alive) <= 9


def test_whoever_may_read_a_models_description_may_read_all_of_it(study):
    assert len({path.stat().st_mode for path in (study.folder / "models/hctnet/fold_0").iterdir()}) == 1


def test_a_moved_folder_works_alone_and_names_no_patient(model, moved, others, study):
    assert load_model(moved).predict(others).equals(model.predict(others))
    alone = shutil.move(moved / "fold_2", moved.parent / "alone")
    assert load_model(alone).predict(others).equals(load_model(study.folder, fold=2).predict(others))
    assert str(load_model(alone)).startswith("hctnet (fold 2, calibrated")
    content = b"".join(path.read_bytes() for path in moved.parent.rglob("*") if path.is_file())
    assert not any(word.encode() in content for word in ("phantom00", "scan0", str(study.folder.parent)))
    with pytest.raises(InputError, match="lacks fold_2"):
        load_model(moved)


def test_each_model_has_a_card_with_its_data_scores_and_limits(study, moved):
    mean = study.summary.methods["hctnet"].metrics["oa"].mean
    assert f"| mean | {100 * mean:.2f} |" in (moved / "README.md").read_text()
    card = (moved / "fold_0" / "README.md").read_text()
    assert all(
        words in card for words in ("not a medical device", "synthetic", "| train | 24 |", "## Limits")
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "planted:build"}, "add --factory planted:build"),
        ({"method": "timm:hf-hub:someone/model"}, "Unknown method"),
        ({"method": "timm:local-dir:."}, "Unknown method"),
        ({"settings": {"upstream": {"label": "x", "method": "planted:build"}}}, "not as it was saved"),
        ({"preprocessing": 0}, "another version"),
        ({"temperature": None}, "damaged"),
        ({"method": "vit"}, "do not fit"),
    ],
)
def test_a_folder_chooses_no_code_and_a_changed_one_is_refused(moved, monkeypatch, change, message):
    (moved / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(moved)
    path = moved / "fold_0" / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_model(moved, fold=0)


def test_earlier_answers_of_each_kind_are_replaced(study, others, hctnet, tmp_path):
    scan, out = min(others.rglob("*.png")), tmp_path / "answers.csv"
    for more in [], ["--per", "volume"], ["--explain", tmp_path / "maps"], []:
        assert hctnet("predict", study.folder, scan, "--out", out, *more)[0] == 0
    assert list(pd.read_csv(out))[-1] == "note"


def test_bad_requests_name_their_cause_and_lose_nothing(study, moved, others, hctnet, tmp_path):
    (mine := tmp_path / "labels.csv").write_text("image,label\na.png,x\n")
    (graded := tmp_path / "graded.csv").write_text("image,prediction,label,p_a,unfamiliar,problem,note\n")
    (moved / "fold_1" / "model.safetensors").write_bytes(b"torn")
    for arguments, message in (
        ((others, others), "holds no trained model"),
        ((moved, others), "damaged or incomplete"),
        ((study.folder, tmp_path / "absent.png"), "does not exist"),
        ((study.folder, others, "--method", "hctnt"), "Did you mean hctnet"),
        ((study.folder, others, "--fold", 3), "one of 0, 1, 2"),
        ((study.folder, others, "--final"), "no final model"),
        ((study.folder, others, "--per", "eye"), "patient or volume"),
        ((study.folder, others, "--device", "tpu"), "no device"),
        ((study.folder, others, "--out", mine), "would be lost"),
        ((study.folder, others, "--out", graded), "would be lost"),
        ((study.folder, others, "--set", "features.pixel_um=4"), "no effect on a network"),
        ((study.folder, others, "--set", "features.lbp_points=4"), "is part of the model"),
        ((study.folder, others, "--explain", others / "maps"), "pass for scans"),
        ((study.folder, others, "--explain", mine), "must name a folder"),
        ((study.folder, "caf\udce9.png"), "not UTF-8"),
    ):
        status, printed = hctnet("predict", *arguments)
        assert status == 2 and message in printed
    assert mine.read_text() == "image,label\na.png,x\n"


def test_one_scan_is_answered_without_the_slow_imports(study, others):
    slow = ("ray", "timm", "sklearn", "scipy", "torch._dynamo", "matplotlib", "captum")
    code = f"""import atexit, sys
from hctnet_ray.cli.main import main
atexit.register(lambda: print([name for name in {slow} if name in sys.modules]))
main()"""
    command = [sys.executable, "-c", code, "predict", study.folder, min(others.rglob("*.png"))]
    header, row, imported = subprocess.run(
        command, capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert header.startswith("image,prediction,") and row.startswith("scan00.png,DRUSEN,")
    assert imported == "[]"


@pytest.mark.ray
def test_ray_gives_the_same_rows(study, scans, tmp_path):
    predict(study.folder, scans, tmp_path / "here.csv", fold=0)
    predict(study.folder, scans, tmp_path / "spread.csv", fold=0, ray=True)
    pd.testing.assert_frame_equal(
        *(pd.read_csv(tmp_path / f"{n}.csv") for n in ("here", "spread")), atol=1e-5
    )
