from dataclasses import replace

import pandas as pd
import pytest

from hctnet_ray.config.features import FeatureSettings, MlpSettings, SelectionSettings, SvmSettings
from hctnet_ray.config.model import ModelSettings
from hctnet_ray.config.train import TrainSettings
from hctnet_ray.evaluation.summary import summarise
from hctnet_ray.reporting.paragraph import methods_paragraphs


def paragraph(results):
    summary = summarise({e.label: e.test for e in results.entries}, results.classes)
    return " ".join(methods_paragraphs(results, summary))


def with_settings(results, *sections):
    dumped = [{name: values.model_dump(mode="json") for name, values in own.items()} for own in sections]
    return replace(
        results, entries=[replace(e, settings=s) for e, s in zip(results.entries, dumped, strict=True)]
    )


def test_the_protocol_comes_from_the_splits(make_results):
    text = paragraph(make_results({"a": 1}, folds=5, repeats=3))
    assert "240 scans of 120 patients in 3 classes" in text
    assert "in 5 folds, each training on 60% of the patients, validating on 20% and testing on 20%" in text
    assert "repeated with 3 seeds" in text


@pytest.mark.parametrize("refit", [False, True])
def test_a_hold_out_and_its_refit_are_told_from_a_rotation(make_results, refit):
    results = make_results({"a": 1}, folds=5)
    splits = results.splits.drop(columns="fold_4")
    held = splits["fold_0"] == "test"
    for fold in range(4):
        validating = results.splits[f"fold_{fold + 1}"] == "test"
        splits[f"fold_{fold}"] = validating.map({True: "validation", False: "train"}).mask(held, "test")
    if refit:
        splits["fold_4"] = held.map({True: "test", False: "train"})
    text = paragraph(replace(results, splits=splits))
    assert "20% of the patients was held out, and the rest were split by patient into 4 folds" in text
    assert ("trained again" in text) == refit


def test_each_entry_is_described_by_its_own_settings(make_results):
    paper = TrainSettings(epochs=7)
    other = TrainSettings(epochs=7, lr=0.002, schedule="one-cycle", rotate=5)
    results = with_settings(
        make_results({"a": 1, "b": 1, "c": 1}), *({"train": t} for t in (paper, other, paper))
    )
    text = paragraph(results)
    assert "For a and c, training used Adam, a learning rate of 0.0003" in text
    assert "For b, training used Adam, a learning rate of 0.002" in text
    assert text.count("every 10 epochs") == text.count("one-cycle") == 1
    assert "For b, training scans were augmented with rotation of up to 5°." in text
    assert "Training ran for at most 7 epochs" in text


def test_hand_crafted_methods_are_described(make_results):
    shared = {"features": FeatureSettings(pixel_um=3.87), "selection": SelectionSettings(alpha=0.01)}
    mlp, svm = MlpSettings(hidden=5, optimizer="adagrad"), SvmSettings(box_constraints=(2, 3))
    text = paragraph(
        with_settings(make_results({"a": 1, "b": 1}), {**shared, "mlp": mlp}, {**shared, "svm": svm})
    )
    for phrase in ("3.87 µm", "α = 0.01", "hidden layer of 5 and used Adagrad", "box constraint (2, 3)"):
        assert phrase in text


def test_seeds_are_counted_for_each_entry_whatever_their_numbers(make_results):
    results = make_results({"a": 1, "b": 1, "c": 1}, repeats=2)
    a, b, c = results.entries
    b, c = replace(b, test=b.test.eval("repeat = repeat + 42")), replace(c, test=c.test.query("repeat == 0"))
    assert "Training of a and b was repeated with 2 seeds." in paragraph(replace(results, entries=[a, b, c]))


def test_a_search_changes_to_the_network_and_small_shares_are_stated(make_results):
    sections = {
        "model": ModelSettings(widen=1.5, conv_pool="max"),
        "train": TrainSettings(noise=0.005, zoom=0.1),
    }
    results = with_settings(make_results({"a": 1}), sections)
    text = paragraph(replace(results, searches={"": pd.DataFrame({"trial": range(12)})}))
    for phrase in ("search of 12 trials", "factor of 1.5", "max pooling", "up to 0.5%", "up to 10%"):
        assert phrase in text
    assert "widen" not in paragraph(with_settings(results, {"model": ModelSettings()}))
