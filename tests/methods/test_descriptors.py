import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from hctnet_ray.config.entry import Entry
from hctnet_ray.config.features import FeatureSettings
from hctnet_ray.config.resolve import resolve
from hctnet_ray.data.circle_phantoms import write_circle_phantoms
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.errors import InputError
from hctnet_ray.features.table import feature_table
from hctnet_ray.methods.descriptors import DescriptorMethod
from hctnet_ray.methods.interface import Fold, Inputs, Model
from hctnet_ray.methods.network import NetworkMethod
from hctnet_ray.training.streams import run_to_end

CPU = torch.device("cpu")
TRAIN, VALIDATION, TEST = np.split(np.random.default_rng(0).permutation(240), [120, 160])
both = pytest.mark.parametrize("name", ["handcrafted-mlp", "handcrafted-svm"])


class Extractor(Model):
    """Stands in for a network: its features are a scan's first row."""

    def embed(self, inputs, rows):
        self.seen = {*getattr(self, "seen", ()), *rows}
        return inputs.scans[rows, 0].astype(np.float32)

    def facts(self):
        return {"parameters": 1000}

    predict = weights = None


def method(name, **sections):
    return DescriptorMethod(Entry(label=name, method=name, **sections))


def clusters(classes=2):
    labels = np.arange(240) % classes
    values = np.random.default_rng(0).normal(size=(240, 8)) + 3 * np.eye(8)[labels]
    values[::17, 0] = np.nan
    return Inputs(features=pd.DataFrame(1000 + 50 * values).add_prefix("f").assign(empty=np.nan)), labels


def fold_of(inputs, labels, **changes):
    hidden = np.where(np.isin(np.arange(len(labels)), TEST), -1, labels)
    return replace(Fold(inputs, TRAIN, VALIDATION, hidden, int(labels.max()) + 1, 0, CPU), **changes)


def fit(method, fold):
    learner, epochs = method.learner(fold), []
    while not learner.finished:
        epochs.append(run_to_end(learner.train_epoch()))
    return learner.model(), epochs


def reloaded(method, model, upstream=None):
    weights = safetensors.torch.load(safetensors.torch.save(model.weights()))
    return method.load(weights, json.loads(json.dumps(model.facts())), CPU, upstream)


@both
@pytest.mark.parametrize("classes", [2, 4])
def test_it_learns_and_predicts_the_same_after_saving(name, classes):
    inputs, labels = clusters(classes)
    model, _ = fit(method(name), fold_of(inputs, labels))
    probabilities = model.predict(inputs, TEST)
    assert probabilities.dtype == np.float32
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)
    assert (probabilities.argmax(axis=1) == labels[TEST]).mean() > 0.85

    loaded, reordered = reloaded(method(name), model), Inputs(features=inputs.features.iloc[:, ::-1])
    np.testing.assert_array_equal(loaded.predict(reordered, TEST), probabilities)
    assert loaded.facts() == model.facts()
    assert loaded.predict(inputs, TEST[:0]).shape == (0, classes)


@both
def test_test_rows_change_nothing_and_validation_rows_do_not_reach_the_selection(name):
    inputs, labels = clusters()

    def weights(spoiled):
        features = inputs.features.copy()
        features.iloc[spoiled] = 1e4 * labels[spoiled, None]
        return fit(method(name), fold_of(Inputs(features=features), labels))[0].weights()

    clean, other_validation = weights([]), weights(VALIDATION)
    torch.testing.assert_close(weights(TEST), clean, rtol=0, atol=0)
    assert all(torch.equal(other_validation[key], clean[key]) for key in ("median", "mean", "scale"))


def test_the_mlp_keeps_its_best_epoch_and_stops_after_its_patience():
    inputs, labels = clusters()
    labels[::5] = 1 - labels[::5]
    model, epochs = fit(method("handcrafted-mlp", mlp={"patience": 4}), fold_of(inputs, labels))
    losses = [-np.log(epoch.validation[np.arange(40), labels[VALIDATION]]).mean() for epoch in epochs]
    assert model.facts()["epoch"] == np.argmin(losses) + 1 == len(epochs) - 4
    np.testing.assert_allclose(model.predict(inputs, VALIDATION), epochs[-5].validation, atol=1e-6)


def test_a_refit_takes_its_epochs_and_settings_from_the_folds():
    chosen = [
        {"epoch": epoch, "box_constraint": box, "kernel_scale": 3.0}
        for epoch, box in ((3, 5.0), (30, 7.0), (90, 7.0))
    ]
    refit = fold_of(*clusters(), validation=VALIDATION[:0], chosen=chosen)
    model, epochs = fit(method("handcrafted-mlp"), refit)
    assert model.facts()["epoch"] == len(epochs) == 30
    facts = fit(method("handcrafted-svm"), refit)[0].facts()
    assert (facts["box_constraint"], facts["kernel_scale"]) == (7, 3)


def test_the_svm_chooses_on_validation_rows_and_has_scikit_learns_margins():
    inputs, labels = clusters()
    settings = {"box_constraints": [2], "kernel_scales": [0.001, 1, 0.002]}
    model, _ = fit(method("handcrafted-svm", svm=settings), fold_of(inputs, labels))
    assert model.facts()["kernel_scale"] == 1
    features = model.kept.standardise(inputs.features).to_numpy()
    margins = SVC(C=2, gamma="auto").fit(features[TRAIN], labels[TRAIN]).decision_function(features[TEST])
    probabilities = model.predict(inputs, TEST)
    np.testing.assert_allclose(np.log(probabilities[:, 1] / probabilities[:, 0]) / 2, margins, atol=5e-3)


@both
def test_a_class_without_training_rows_is_never_predicted(name):
    inputs, labels = clusters()
    probabilities = fit(method(name), fold_of(inputs, labels, classes=3))[0].predict(inputs, TEST)
    assert set(probabilities.argmax(axis=1)) == {0, 1}


@both
def test_falling_back_to_the_strongest_feature_is_reported(name):
    facts = fit(method(name, selection={"alpha": 1e-200}), fold_of(*clusters()))[0].facts()
    assert facts["kept_features"] in (["f0"], ["f1"])
    assert "the strongest was kept" in facts["notes"][0]


def test_a_table_without_a_kept_feature_is_refused():
    inputs, labels = clusters()
    model, _ = fit(method("handcrafted-mlp"), fold_of(inputs, labels))
    with pytest.raises(InputError, match="lack: f1"):
        model.predict(Inputs(features=inputs.features.drop(columns=["f1", "empty"])), TEST)


def test_the_hybrid_joins_both_kinds_of_feature_and_saves_only_its_own_part():
    inputs, labels = clusters(4)
    scans = np.random.default_rng(0).integers(0, 100, (240, 1, 3), np.uint8)
    scans[labels == 3, 0, 2] += 100
    inputs, extractor = Inputs(scans, inputs.features[["f0", "f1"]]), Extractor()
    model, _ = fit(method("hybrid"), fold_of(inputs, labels, upstream=extractor))
    assert extractor.seen == {*TRAIN, *VALIDATION}
    assert {"f0", "f1", "learned_2"} <= set(model.facts()["kept_features"])
    assert model.facts()["parameters"] > 1000 > sum(t.numel() for t in model.weights().values())
    predictions = reloaded(method("hybrid"), model, Extractor()).predict(inputs, TEST).argmax(axis=1)
    assert (predictions == labels[TEST]).mean() > 0.85


@pytest.mark.parametrize("extractor", ["glaucoma-cnn", "hctnet"])
def test_any_network_can_be_the_hybrids_extractor(extractor):
    flags = {"preset": "small", "input.height": 32, "input.width": 32, "train.epochs": 1}
    network, hybrid = resolve({"methods": [{"method": "hybrid", "extractor": extractor}]}, flags).entries
    inputs, labels = clusters()
    scans = np.random.default_rng(0).integers(0, 100, (240, 32, 32), np.uint8)
    scans[labels == 1, :16] += 100
    fold = fold_of(Inputs(scans, inputs.features[["f7"]]), labels)
    upstream, _ = fit(NetworkMethod(network), fold)
    model, _ = fit(DescriptorMethod(hybrid), replace(fold, upstream=upstream))
    assert (model.predict(fold.inputs, TEST).argmax(axis=1) == labels[TEST]).mean() > 0.9


@pytest.fixture(scope="module")
def circles(tmp_path_factory):
    table = write_circle_phantoms(tmp_path_factory.mktemp("circles"), 120, 1, size=(160, 96))
    dataset = find_dataset(table)
    halves = [replace(dataset, table=dataset.table[rows]) for rows in (np.s_[:120], np.s_[120:])]
    frames = [feature_table(half, FeatureSettings(pixel_um=12), None).frame for half in halves]
    return Inputs(features=pd.concat(frames)), dataset.labels


@both
def test_synthetic_glaucoma_is_detected_but_shuffled_labels_give_chance(circles, name):
    inputs, labels = circles

    def auc(labels):
        model, _ = fit(method(name), fold_of(inputs, labels))
        return roc_auc_score(labels[TEST], model.predict(inputs, TEST)[:, 1])

    assert 0.75 < auc(labels) < 0.99
    shuffled = [auc(np.random.default_rng(seed).permutation(labels)) for seed in range(8)]
    assert np.mean(shuffled) == pytest.approx(0.5, abs=0.07)  # three standard errors
