"""Values that the first release computed. A change to any of them changes what stored studies mean."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from pydantic import create_model

import hctnet_ray
from hctnet_ray.config.entry import Entry
from hctnet_ray.config.keys import sections_of
from hctnet_ray.config.presets import SMALL
from hctnet_ray.config.stored import fingerprinted_settings, missing_settings
from hctnet_ray.config.study import StudySettings
from hctnet_ray.config.train import TrainSettings


@pytest.fixture(scope="module")
def again(release, without_ray, tmp_path_factory):
    """The stored study's network and hand-crafted method, trained anew by today's code."""
    options = json.loads((release / "studies.json").read_text())["studies"]["cv"]
    options |= {"methods": "hctnet,handcrafted-mlp", "final": False}
    with without_ray():
        return hctnet_ray.cross_validate(
            release / "scans", tmp_path_factory.mktemp("again"), **options
        ).folder


def test_the_splits_are_the_releases(release, again):
    assert pd.read_csv(again / "splits.csv").equals(pd.read_csv(release / "cv" / "splits.csv"))


def test_the_runs_have_the_releases_fingerprints_and_losses(release, again):
    paths = list(again.glob("runs/*/curves.json"))
    assert len(paths) == 6
    for path in paths:
        now, then = (pd.read_json(folder / path.relative_to(again)) for folder in (again, release / "cv"))
        columns = ["train_loss", "validation_loss", "lr"]
        np.testing.assert_allclose(now[columns], then[columns], rtol=2e-3)  # another CPU rounds otherwise


def test_the_defaults_are_frozen(request):
    """A new setting gets a line in `defaults.json`, and no line there ever changes. Recipes go in presets."""
    sections = sections_of(Entry) | sections_of(StudySettings)
    defaults = {
        f"{name}.{key}": value
        for name, section in sections.items()
        for key, value in section().model_dump(mode="json").items()
    }
    assert defaults == json.loads(request.path.with_name("defaults.json").read_text())


def test_a_new_setting_renames_only_the_runs_that_use_it():
    train = create_model("Train", __base__=TrainSettings, blur=(float, 0))
    grown = create_model("Grown", __base__=Entry, train=(train, train()))
    names = {"label": "a", "method": "hctnet"}
    before = fingerprinted_settings(Entry(**names))
    assert fingerprinted_settings(grown(**names)) == before
    assert fingerprinted_settings(grown(**names, train={"blur": 1})) == before | {"train.blur": 1}
    assert (
        missing_settings(grown(**names), Entry(**names).model_dump(exclude={*names, "upstream", "init_from"}))
        == []
    )


@pytest.mark.parametrize("switch", [{"train.compile": True}, {"train.cuda_graphs": False}])
def test_a_speed_switch_retrains_nothing(release, again, tmp_path, trained, switch):
    copy = shutil.copytree(again, tmp_path / "copy")
    hctnet_ray.cross_validate(release / "scans", copy, config=copy / "study.yaml", settings=switch)
    assert trained == []


@pytest.mark.parametrize("key", ["input.crop", "train.flip_test", "model.attention_scale"])
def test_a_model_that_lacks_a_setting_is_refused(release, tmp_path, key):
    model = shutil.copytree(release / "cv/models/hctnet/fold_0", tmp_path / "fold_0")
    description = json.loads((model / "model.json").read_text())
    section, name = key.split(".")
    del description["settings"][section][name]
    (model / "model.json").write_text(json.dumps(description))
    with pytest.raises(hctnet_ray.InputError, match=f"lacks {key}"):
        hctnet_ray.load_model(model)


def test_a_study_keeps_the_preset_that_it_began_with(phantom_folder, tiny, tmp_path, trained, monkeypatch):
    def rates(out, **options):
        hctnet_ray.cross_validate(phantom_folder, tmp_path / out, **tiny | options)
        entries = json.loads((tmp_path / out / "study.json").read_text())["entries"]
        return [entry["settings"]["train"]["lr"] for entry in entries]

    monkeypatch.setitem(SMALL.shared, "train.lr", 0.001)
    assert (rates("begun"), rates("planned", dry_run=True)) == ([0.001], [0.001])
    monkeypatch.setitem(SMALL.shared, "train.lr", 0.002)
    assert (rates("begun", methods="hctnet,vit"), len(trained)) == ([0.001, 0.001], 6)
    assert rates("planned", dry_run=True) == [0.002]
    with pytest.raises(hctnet_ray.InputError, match=r"train\.lr was 0\.001, and is now 0\.002"):
        rates("begun", settings=tiny["settings"] | {"train.lr": 0.002})
