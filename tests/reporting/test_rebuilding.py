"""`report` on a study's folder as people leave it."""

import shutil

import pandas as pd
import pytest

from hctnet_ray import InputError, cross_validate, report


@pytest.fixture(scope="module")
def finished(without_ray, phantom_folder, tiny, tmp_path_factory):
    with without_ray():
        return cross_validate(phantom_folder, tmp_path_factory.mktemp("study"), quiet=True, **tiny)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "copy")


@pytest.mark.parametrize("deleted", [1, 3])
def test_stored_predictions_outlast_their_runs(finished, copy, deleted):
    for run in sorted((copy / "runs").iterdir())[:deleted]:
        shutil.rmtree(run)
    assert (
        report(copy, metric="OS").methods["hctnet"].metrics["oa"]
        == finished.summary.methods["hctnet"].metrics["oa"]
    )
    assert len(pd.read_parquet(copy / "predictions/hctnet.parquet")) == len(finished.predictions("hctnet"))
    assert "some runs are gone" in (copy / "report.html").read_text()


@pytest.mark.parametrize(
    "edit",
    [lambda t: t.sort_values(["label", "fold_0"]), lambda t: t[:-1], lambda t: t.assign(label=t["label"][0])],
    ids=["sorted", "shortened", "relabelled"],
)
def test_edited_splits_are_refused_and_change_no_prediction(finished, copy, edit):
    edit(pd.read_csv(copy / "splits.csv")).to_csv(copy / "splits.csv", index=False)
    with pytest.raises(InputError, match=r"splits\.csv was sorted or edited"):
        report(copy)
    assert pd.read_parquet(copy / "predictions/hctnet.parquet").equals(finished.predictions("hctnet"))


def test_a_half_copied_file_is_named(copy):
    next(copy.glob("runs/*/test.parquet")).write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"test\.parquet is missing or damaged"):
        report(copy)


def test_a_refused_report_keeps_the_examples(finished, copy):
    (copy / "examples").mkdir(exist_ok=True)
    (copy / "examples/other.npz").touch()
    with pytest.raises(InputError, match="not an entry"):
        report(copy, reference="typo", examples=False)
    assert (copy / "examples/other.npz").exists()
