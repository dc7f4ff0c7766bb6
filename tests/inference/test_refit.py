"""Final models and fine-tuning."""

import json
import shutil
from statistics import median

import pytest
import torch
from safetensors.torch import load_file

from hctnet_ray import InputError, cross_validate, evaluate, load_model, report
from hctnet_ray.config.data import DataSettings
from hctnet_ray.runs.fit import Fit
from hctnet_ray.training.streams import Stream

APART = DataSettings(independent_ids=True)


def test_a_final_model_joins_a_finished_study_and_changes_no_result(
    study, scans, others, options, tmp_path, trained
):
    copy = shutil.copytree(study.folder, tmp_path / "copy")
    cross_validate(scans, copy, final=True, **options)
    cross_validate(scans, copy, final="hctnet", **options)
    assert [(run.name, len(run.train)) for run in trained] == [("hctnet final", 144)]
    for name in "splits.csv", "summary.json", "study.yaml":
        assert (copy / name).read_bytes() == (study.folder / name).read_bytes()
    ensemble, final = load_model(copy), load_model(copy, fold="final")
    assert len(ensemble.members) == 3
    assert final.temperatures == [median(ensemble.temperatures)]
    card, mean = (
        (copy / "models/hctnet/final/README.md").read_text(),
        study.summary.methods["hctnet"].metrics["oa"].mean,
    )
    assert "trained on all patients" in card and f"| mean | {100 * mean:.2f} |" in card
    scores = evaluate(copy, others, tmp_path / "out", settings=APART, quiet=True).summary.methods
    assert list(scores) == ["hctnet", "hctnet-ensemble", "hctnet-final"]
    assert scores["hctnet-final"].metrics["oa"].mean > 0.8
    with pytest.raises(InputError, match="names no entry"):
        cross_validate(scans, copy, final="vit", **options)


def test_fine_tuning_starts_from_the_saved_network_with_a_new_head(moved, others, planned, tmp_path):
    run, *_ = planned(others, tmp_path, init_from=moved, independent_ids=True, folds=3)
    start = Fit.begin(run, Stream(torch.device("cpu"))).learner.model().weights()
    saved = load_file(moved / "fold_0" / "model.safetensors")
    changed = {name for name in saved if not torch.equal(saved[name], start[name])}
    assert changed == {"network.head.weight", "network.head.bias"}
    assert (run.entry.input.height, run.entry.input.width) == (48, 128)


def test_a_fine_tuned_study_has_its_own_classes_and_remembers_its_source(
    moved, scans, others, hctnet, tmp_path, trained
):
    out, merge = tmp_path / "tuned", ["--set", "data.label_map.FLUID=DRUSEN"]
    command = ["cv", others, "--out", out, "--init-from", moved, "--folds", 3, "--epochs", 2, *merge]
    assert "--independent-ids" in hctnet(*command)[1]
    assert "input.height=48" in hctnet(*command, "--independent-ids", "--set", "input.height=64")[1]
    assert "holds no vit" in hctnet(*command, "--methods", "vit")[1]
    assert (
        "learned from 144" in hctnet("cv", scans, "--out", out, "--init-from", moved, "--independent-ids")[1]
    )
    assert hctnet(*command, "--independent-ids")[0] == 0
    cross_validate(others, out, config=out / "study.yaml", dry_run=True, quiet=True)
    assert len(trained) == 3

    shutil.rmtree(moved)
    report(out)
    page = (out / "report.html").read_text()
    assert "fine-tuned from" in page and str(moved) not in page
    assert load_model(out).classes == ["DRUSEN", "NORMAL"]
    assert json.loads((out / "models/hctnet/fold_0/model.json").read_text())["provenance"]["fine_tuned_from"]
    merged = APART.model_copy(update={"label_map": {"FLUID": "DRUSEN"}})
    with pytest.raises(InputError, match="learned from 96 of these 144"):
        evaluate(out, scans, tmp_path / "back", settings=merged)
