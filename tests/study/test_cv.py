"""Whole studies, trained in this process. `tests/distributed` runs them on Ray."""

import json
import shutil
from unittest.mock import patch

import pandas as pd
import pytest
from filelock import FileLock
from sklearn import metrics

from hctnet_ray import InputError, StudyError, cross_validate, report


@pytest.fixture(scope="module")
def finished(without_ray, phantom_folder, tiny, tmp_path_factory):
    with without_ray():
        options = tiny | {"settings": tiny["settings"] | {"noise.psnr": 20}}
        return cross_validate(phantom_folder, tmp_path_factory.mktemp("study"), quiet=True, **options)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "copy")


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_scan_is_tested_once_in_the_fold_that_the_splits_give(finished):
    splits, predictions = pd.read_csv(finished.folder / "splits.csv"), finished.predictions("hctnet")
    assert list(splits) == ["image", "patient", "label", "fold_0", "fold_1", "fold_2"]
    assert list(predictions)[:7] == ["fold", "repeat", "image", "patient", "label", "prediction", "p_DRUSEN"]
    assert (splits.groupby("patient").nunique().filter(like="fold_") == 1).all(axis=None)
    for fold, rows in predictions.groupby("fold"):
        expected = splits.loc[splits[f"fold_{fold}"] == "test", ["image", "patient", "label"]]
        assert rows[list(expected)].to_numpy().tolist() == expected.to_numpy().tolist()


def test_the_summary_holds_what_scikit_learn_makes_of_the_predictions(finished):
    scores, folds = (
        summary_of(finished.folder)["methods"]["hctnet"],
        finished.predictions("hctnet").groupby("fold"),
    )
    for name, score in ("oa", metrics.accuracy_score), ("os", metrics.balanced_accuracy_score):
        assert scores[name]["folds"] == pytest.approx([score(r["label"], r["prediction"]) for _, r in folds])


def test_what_gets_passed_around_names_no_patient_and_says_synthetic(finished):
    page = (finished.folder / "report.html").read_text()
    models = "".join(path.read_text() for path in (finished.folder / "models").rglob("*.json"))
    assert len(list((finished.folder / "models" / "hctnet").glob("fold_*/model.safetensors"))) == 3
    assert "ynthetic" in page
    assert not any(name in page + models for name in ("phantom000", "scan00", str(finished.folder)))


def test_the_models_are_scored_again_under_noise_and_timed(finished):
    (noisy,) = finished.summary.noise["hctnet"]
    clean, changed = (
        pd.read_parquet(min(finished.folder.glob(f"runs/*/{n}.parquet"))) for n in ("test", "test-20dB")
    )
    assert noisy.psnr == 20
    assert changed["row"].equals(clean["row"])
    assert not changed["p_NORMAL"].equals(clean["p_NORMAL"])
    (timing,) = finished.folder.glob("runs/*/timing.json")
    assert json.loads(timing.read_text())["model_ms"] > 0


def test_its_own_study_file_repeats_a_study_and_trains_nothing(copy, phantom_folder, trained):
    before = summary_of(copy)
    cross_validate(phantom_folder, copy, config=copy / "study.yaml", quiet=True)
    assert (trained, summary_of(copy)) == ([], before)


def test_adding_a_method_trains_only_that_method_and_keeps_the_others(copy, phantom_folder, tiny, trained):
    study = cross_validate(phantom_folder, copy, methods="vit", quiet=True, **tiny)
    assert [run.name for run in trained] == ["vit fold 0", "vit fold 1", "vit fold 2"]
    assert list(study.summary.methods) == ["hctnet", "vit"]
    cross_validate(phantom_folder, copy, config=copy / "study.yaml", dry_run=True, quiet=True)
    assert "label: hctnet" in (copy / "study.yaml").read_text()


def test_an_added_method_keeps_the_studys_repeats_noise_and_report(copy, phantom_folder, tiny, trained):
    private = tiny["settings"] | {"report.examples": False, "report.metric": "os"}
    cross_validate(phantom_folder, copy, repeats=2, quiet=True, **tiny | {"settings": private})
    summary = cross_validate(phantom_folder, copy, methods="vit", quiet=True, **tiny).summary
    assert (len(summary.methods["vit"].runs), summary.verdict.metric) == (6, "os")
    assert [noisy.psnr for noisy in summary.noise["vit"]] == [20]
    assert "image/jpeg" not in (copy / "report.html").read_text()
    trained.clear()
    cross_validate(phantom_folder, copy, config=copy / "study.yaml", quiet=True)
    assert trained == []
    with pytest.raises(InputError, match="had more repeats"):
        cross_validate(phantom_folder, copy, repeats=1, quiet=True, **tiny)


def test_a_mistaken_command_leaves_a_finished_study_as_it_was(copy, phantom_folder, tiny, trained):
    before = summary_of(copy)
    mistake = tiny | {"repeats": 2, "settings": tiny["settings"] | {"report.reference": "timm-resnet81"}}
    with pytest.raises(InputError, match="timm has no model"):
        cross_validate(phantom_folder, copy, methods="hctnet,timm:resnet81", quiet=True, **mistake)
    report(copy)
    assert summary_of(copy) == before
    assert "resnet81" not in (copy / "study.yaml").read_text()
    with (
        patch("hctnet_ray.study.conduct.conduct", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        cross_validate(phantom_folder, copy, repeats=20, quiet=True, **tiny)
    cross_validate(phantom_folder, copy, quiet=True, **tiny)
    assert (trained, summary_of(copy)) == ([], before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 3}, "train.epochs was 2, and is now 3"),
        ({"seed": 1}, "seed was 0"),
        ({"folds": 4}, "folds was 3"),
    ],
)
def test_other_settings_are_named_and_harm_no_result(copy, phantom_folder, tiny, trained, change, message):
    before = contents(copy)
    with pytest.raises(InputError, match=message):
        cross_validate(phantom_folder, copy, quiet=True, **tiny | change)
    assert contents(copy) == before


def test_other_data_is_named(copy, phantom_folder, tiny, tmp_path, trained):
    data = shutil.copytree(phantom_folder, tmp_path / "data")
    min(data.rglob("*.png")).unlink()
    with pytest.raises(InputError, match="had 36 scans, and now has 35"):
        cross_validate(data, copy, quiet=True, **tiny)


@pytest.mark.parametrize("removed", ["predictions", "runs"])
def test_report_rebuilds_the_same_scores(copy, removed):
    before = summary_of(copy)["methods"]["hctnet"]["oa"]
    shutil.rmtree(copy / removed)
    (copy / "summary.json").unlink()
    report(copy, examples=False)
    assert summary_of(copy)["methods"]["hctnet"]["oa"] == before
    assert "image/jpeg" not in (copy / "report.html").read_text()
    assert not list(copy.glob("examples/*"))


def test_a_dry_run_writes_the_splits_and_the_plan_and_binds_nothing(
    phantom_folder, tiny, tmp_path, trained, capsys
):
    cross_validate(phantom_folder, tmp_path, dry_run=True, **tiny)
    cross_validate(phantom_folder, tmp_path, dry_run=True, **tiny | {"folds": 4})
    assert "fold_3" in pd.read_csv(tmp_path / "splits.csv")
    assert (trained, (tmp_path / "runs").exists()) == ([], False)
    plan = capsys.readouterr().out
    assert all(words in plan for words in ("36 synthetic scans of 18 patients", "at a time", "about"))


def test_the_study_file_names_its_table_from_any_folder(phantom_folder, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{path.name},north" for path in phantom_folder.glob("*/*/")]
    (tmp_path / "sites.csv").write_text("\n".join(["patient,site", *rows]))
    cross_validate(phantom_folder, "out", dry_run=True, **tiny | {"settings": {"data.table": "sites.csv"}})
    assert f"table: {tmp_path / 'sites.csv'}" in (tmp_path / "out" / "study.yaml").read_text()


def test_a_failing_network_leaves_a_gap_and_the_others_finish(
    phantom_folder, tiny, tmp_path, monkeypatch, trained
):
    (tmp_path / "broken_net.py").write_text("def build(classes):\n    raise ValueError('no layers yet')\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StudyError, match="fold 2: ValueError: no layers yet"):
        cross_validate(phantom_folder, "out", methods="broken_net:build,vit", quiet=True, **tiny)
    methods = summary_of(tmp_path / "out")["methods"]
    assert methods["broken_net-build"]["oa"]["mean"] is None
    assert methods["vit"]["oa"]["mean"] > 0


@pytest.mark.parametrize(
    ("method", "message"),
    [("timm:resnet_18", "Did you mean resnet18"), ("timm:inception_v3", "cannot train on")],
)
def test_a_network_that_cannot_run_is_refused_before_training(
    phantom_folder, tiny, tmp_path, trained, method, message
):
    with pytest.raises(InputError, match=message):
        cross_validate(phantom_folder, tmp_path, methods=method, quiet=True, **tiny)
    assert trained == []


def test_a_second_command_on_one_folder_is_refused(copy, phantom_folder, tiny):
    with FileLock(copy / ".lock"), pytest.raises(InputError, match="Another command"):
        cross_validate(phantom_folder, copy, quiet=True, **tiny)


def test_an_unsafe_output_folder_is_refused(phantom_folder, tiny, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    (tmp_path / "runs" / "Jan02_TensorBoard").mkdir(parents=True)
    unsafe = {
        tmp_path: "would be overwritten",
        phantom_folder / "study": "inside the data",
        tmp_path / "runtime_resources" / "working_dir_files" / "out": "vanishes with the job",
    }
    for out, message in unsafe.items():
        with pytest.raises(InputError, match=message):
            cross_validate(phantom_folder, out, quiet=True, **tiny)


def test_results_whose_runs_were_deleted_are_not_taken_for_another_studys(
    copy, phantom_folder, tiny, trained
):
    shutil.rmtree(copy / "runs")
    with pytest.raises(InputError, match="seed was 0"):
        cross_validate(phantom_folder, copy, quiet=True, **tiny | {"seed": 7})


def test_another_psnr_joins_the_earlier_ones(copy, phantom_folder, tiny, trained):
    earlier = {path: path.stat().st_mtime_ns for path in copy.glob("runs/*/test-20dB.parquet")}
    study = cross_validate(
        phantom_folder, copy, quiet=True, **tiny | {"settings": tiny["settings"] | {"noise.psnr": [20, 30]}}
    )
    assert earlier and {path: path.stat().st_mtime_ns for path in earlier} == earlier
    assert (sorted(noisy.psnr for noisy in study.summary.noise["hctnet"]), trained) == ([20, 30], [])


def test_the_hinge_loss_is_planned_on_fewer_scans_than_classes(phantom_folder, tmp_path, capsys):
    settings = {"input.height": 320, "input.width": 320, "model.channels": 1}
    cross_validate(
        phantom_folder, tmp_path, preset="paper", methods="glaucoma-cnn", settings=settings, dry_run=True
    )
    assert "of training" in capsys.readouterr().out
