"""García et al.'s whole protocol, on synthetic circle scans."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from hctnet_ray import InputError, cross_validate
from hctnet_ray.config.catalogue import METHODS
from hctnet_ray.data.circle_phantoms import write_circle_phantoms

PROTOCOL = Path(__file__).parents[2] / "jobs" / "glaucoma.yaml"


@pytest.fixture(scope="module")
def circles(tmp_path_factory):
    return write_circle_phantoms(tmp_path_factory.mktemp("circles"), 20, 1, size=(124, 192))


def test_all_four_methods_validate_in_five_folds_and_test_one_refit(circles, tmp_path, trained):
    study = cross_validate(circles, tmp_path, config=PROTOCOL, epochs=2, quiet=True)
    splits = pd.read_csv(tmp_path / "splits.csv")
    assert splits["fold_5"].value_counts().to_dict() == {"train": 32, "test": 8}
    assert [run.entry.method for run in trained].count(
        "glaucoma-cnn"
    ) == 6  # the hybrid trains none of its own
    assert list(study.summary.methods) == ["handcrafted-mlp", "handcrafted-svm", "glaucoma-cnn", "hybrid"]
    for label, scores in study.summary.methods.items():
        assert (list(scores.folds), list(study.summary.validation[label].folds)) == ([5], [0, 1, 2, 3, 4])
        assert set(scores.binary) == {"sensitivity", "specificity", "f1", "accuracy", "auc"}
    assert study.summary.validation["handcrafted-svm"].binary["auc"].mean > 0.7
    assert (study.summary.positive, study.summary.verdict.scope) == ("glaucoma", "fitted_models")
    written = {path.name for path in (*tmp_path.glob("figures/*"), *tmp_path.glob("tables/*"))}
    assert {"thickness.svg", "thickness-correlation.svg", "features-hybrid.csv", "two-class.csv"} <= written
    assert "thickness is in pixels" in study.report.read_text()


def test_the_svm_is_refused_more_scans_than_it_can_fit_before_anything_trains(circles, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "handcrafted-svm", replace(METHODS["handcrafted-svm"], most_scans=10))
    with pytest.raises(InputError, match="its limit is 10"):
        cross_validate(circles, tmp_path, methods="handcrafted-svm", quiet=True)
