"""Whole searches, with their trials run one by one in this process."""

import shutil

import pandas as pd
import pytest
import yaml
from PIL import Image

from hctnet_ray import InputError, cross_validate, load_model, tune
from hctnet_ray.runs.fit import Fit


@pytest.fixture(scope="module")
def tuned(without_ray, phantom_folder, tiny, tmp_path_factory):
    with without_ray():
        return tune(phantom_folder, tmp_path_factory.mktemp("tuned"), trials=3, quiet=True, **tiny)


def trials_of(study):
    return pd.read_csv(study.folder / "trials.csv")


def with_spoiled(scans, data, target):
    shutil.copytree(data, target)
    for image in scans:
        Image.open(target / image).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(target / image)
    return target


def test_the_winner_and_the_preset_are_scored_on_the_same_locked_patients(tuned):
    splits = pd.read_csv(tuned.folder / "splits.csv")
    is_test = splits.filter(like="fold_") == "test"
    assert is_test.any(axis=1).equals(is_test.all(axis=1))
    assert list(tuned.summary.methods) == ["hctnet", "hctnet-untuned"]
    for label in tuned.summary.methods:
        assert set(tuned.predictions(label)["image"]) == set(splits.loc[is_test.all(axis=1), "image"])
    assert list(trials_of(tuned)) == [
        "trial",
        "patch_size",
        "depth",
        "lr",
        "score",
        "epochs",
        "status",
        "seconds",
    ]
    assert "Importance" in tuned.report.read_text()


def test_a_trial_scores_what_cross_validation_gives_its_settings(tuned):
    scores = {label: s.metrics["oa"].mean for label, s in tuned.summary.validation.items()}
    assert scores["hctnet-untuned"] == pytest.approx(trials_of(tuned)["score"][0])
    assert scores["hctnet"] == pytest.approx(trials_of(tuned)["score"].max())


def test_the_winner_and_the_preset_are_scored_without_training_again(
    phantom_folder, tiny, tmp_path, trained, monkeypatch
):
    epochs, advance = [], Fit.advance
    monkeypatch.setattr(Fit, "advance", lambda fit: epochs.append(1) or advance(fit))
    settings = tiny["settings"] | {"tune.space": {"train.lr": [1e-7, 1e-6, 1e-2]}, "report.examples": False}
    options = tiny | {"folds": 2, "epochs": 8, "settings": settings}
    trials = trials_of(tune(phantom_folder, tmp_path, quiet=True, **options))
    assert set(trials["status"]) == {"completed", "stopped"}
    assert len(epochs) == 2 * trials["epochs"].sum()
    kept = {run.parent for run in tmp_path.glob("runs/*/run.json")}
    assert kept == set(tmp_path.glob("runs/*"))  # the other trials' runs are deleted
    assert len(list(tmp_path.glob("tensorboard/hctnet*/fold_*/events*"))) == len(kept)


def losses(study, folder="search"):
    return [t["steps"] for t in pd.read_json(study.folder / folder / "search.json", typ="series")["trials"]]


def test_altering_the_test_patients_scans_changes_no_trials_score(
    tuned, phantom_folder, tiny, tmp_path, trained
):
    locked = set(tuned.predictions("hctnet")["image"])
    again = tune(
        with_spoiled(locked, phantom_folder, tmp_path / "data"),
        tmp_path / "out",
        trials=3,
        quiet=True,
        **tiny,
    )
    assert losses(again) == losses(tuned)
    assert not again.predictions("hctnet").equals(tuned.predictions("hctnet"))


def test_a_nested_search_tests_every_scan_and_never_sees_its_own_folds_test_scans(
    phantom_folder, tiny, tmp_path, trained
):
    options = tiny | {"epochs": 1, "settings": tiny["settings"] | {"tune.inner_folds": 2}}
    first = tune(phantom_folder, tmp_path / "first", trials=2, nested=True, quiet=True, **options)
    rows = first.predictions("hctnet")
    assert len(rows) == rows["image"].nunique() == 36
    assert trials_of(first)["fold"].tolist() == [0, 0, 1, 1, 2, 2]
    data = with_spoiled(rows.loc[rows["fold"] == 0, "image"], phantom_folder, tmp_path / "data")
    second = tune(data, tmp_path / "second", trials=2, nested=True, quiet=True, **options)
    assert losses(second, "search/fold_0") == losses(first, "search/fold_0")
    assert losses(second, "search/fold_1") != losses(first, "search/fold_1")


def test_the_winner_is_called_optimistic_on_the_patients_that_chose_it_only(
    tuned, phantom_folder, tmp_path, trained
):
    options = {"config": tuned.folder / "best.yaml", "folds": 3, "quiet": True}
    cross_validate(phantom_folder, tmp_path / "all", **options)
    for name in "report.html", "models/hctnet/README.md", "models/hctnet/fold_0/README.md":
        assert "score is optimistic" in (tmp_path / "all" / name).read_text()
    locked = cross_validate(phantom_folder, tmp_path / "locked", settings={"split.holdout": 0.2}, **options)
    assert "score is optimistic" not in locked.report.read_text()
    assert locked.predictions("hctnet").equals(tuned.predictions("hctnet"))


def test_a_finished_search_is_not_repeated_and_not_extended(tuned, phantom_folder, tmp_path, trained):
    copy = shutil.copytree(tuned.folder, tmp_path / "copy")
    again = tune(phantom_folder, copy, config=copy / "study.yaml", quiet=True)
    assert (trained, trials_of(again).equals(trials_of(tuned))) == ([], True)
    with pytest.raises(InputError, match="have been scored"):
        tune(phantom_folder, copy, config=copy / "study.yaml", trials=4, quiet=True)


def test_the_hybrid_is_tuned_on_one_training_of_its_extractor(phantom_folder, tiny, tmp_path, trained):
    options = tiny | {"settings": tiny["settings"] | {"features.pixel_um": 4, "data.patient": "scan"}}
    study = tune(phantom_folder, tmp_path, methods="hybrid", trials=2, quiet=True, **options)
    best = yaml.safe_load((tmp_path / "best.yaml").read_text())
    assert "data" not in best and "pixel_um" not in str(best)  # another data set would be misread
    cross_validate(
        phantom_folder, tmp_path / "other", config=tmp_path / "best.yaml", dry_run=True, quiet=True
    )
    assert pd.read_csv(tmp_path / "other" / "splits.csv")["patient"].nunique() == 18
    assert list(study.summary.methods) == ["glaucoma-cnn", "hybrid", "hybrid-untuned"]
    assert [run.entry.method for run in trained].count("glaucoma-cnn") == 3


def test_the_final_model_has_the_winners_settings(tuned, phantom_folder, tiny, hctnet, tmp_path, trained):
    copy = shutil.copytree(tuned.folder, tmp_path / "copy")
    command = ["tune", phantom_folder, "--out", copy, "--config", copy / "study.yaml"]
    assert (
        "no final model"
        in hctnet("tune", phantom_folder, "--out", tmp_path / "new", "--final", "--nested")[1]
    )
    assert hctnet(*command, "--final-method", "hctnet")[0] == 0
    fold, final = (load_model(copy, method="hctnet", fold=fold).members[0].entry for fold in (0, "final"))
    assert final == fold
    options = {"preset": "small", "folds": 3, "settings": {"split.holdout": 0.2}, "quiet": True}
    with pytest.raises(InputError, match="Another command chose the settings of hctnet-untuned"):
        cross_validate(phantom_folder, copy, methods="handcrafted-svm", final="hctnet-untuned", **options)


def test_the_same_search_again_keeps_examples_off(tuned, phantom_folder, tiny, tmp_path, trained):
    copy = shutil.copytree(tuned.folder, tmp_path / "copy")
    private = tiny | {"settings": tiny["settings"] | {"report.examples": False}}
    for options in private, tiny:
        assert (
            "image/jpeg" not in tune(phantom_folder, copy, trials=3, quiet=True, **options).report.read_text()
        )
