"""What every method must do, whatever its kind."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import try_to_load_from_cache

from hctnet_ray.config.catalogue import METHODS
from hctnet_ray.config.presets import PRESETS
from hctnet_ray.config.resolve import resolve
from hctnet_ray.methods.architectures import build_network
from hctnet_ray.runs.fit import Fit, load_run_model, open_inputs
from hctnet_ray.runs.run import Start
from hctnet_ray.training.streams import Stream, run_to_end

CPU = torch.device("cpu")
PRETRAINED = "timm:test_resnet.r160_in1k"
OWN = "own_network:build"
SOURCE = """
from torch import nn

class build(nn.Module):
    def __init__(self, classes, input_size):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, 3, padding=1)
        self.fc = nn.Linear(2 * input_size[0] * input_size[1], classes)

    def forward(self, x):
        return self.fc(self.conv(x).relu().view(x.size(0), -1))
"""


@pytest.fixture
def first_run(planned, carry_out, phantom_folder, tiny, tmp_path, monkeypatch):
    (tmp_path / "own_network.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)

    def first(method, **changes):
        settings = tiny["settings"] if not method.startswith("handcrafted") else {}
        if method == PRETRAINED and not try_to_load_from_cache(
            "timm/test_resnet.r160_in1k", "model.safetensors"
        ):
            pytest.skip("needs weights: hf download timm/test_resnet.r160_in1k")
        if method == "inception-transfer":  # the same path, without its 100 MB of weights
            settings = {"input.height": 80, "input.width": 80}
            monkeypatch.setattr("hctnet_ray.study.plan.find_start", lambda entry: Start())
        epochs = None if method == "handcrafted-svm" else 1
        options = tiny | {"methods": method, "settings": settings | changes, "epochs": epochs}
        run = planned(phantom_folder, tmp_path / "study", **options)[-3]
        if run.upstream:
            carry_out(run.upstream)
        return replace(run, train=run.train[::2]) if method == "vgg16" else run

    return first


@pytest.mark.parametrize("method", [*METHODS, "timm:test_vit", PRETRAINED, OWN])
def test_a_saved_model_gives_its_runs_stored_probabilities(first_run, carry_out, method):
    run = first_run(method)
    carry_out(run)
    stored = pd.read_parquet(run.folder.predictions("test"))
    probabilities = stored.filter(like="p_").to_numpy()
    assert stored["row"].tolist() == run.test.tolist()
    np.testing.assert_allclose(probabilities.sum(1), np.ones(len(run.test)), atol=1e-5)
    model, inputs = load_run_model(run, CPU), open_inputs(run.sources)
    np.testing.assert_allclose(model.predict(inputs, run.test), probabilities, atol=1e-6)
    np.testing.assert_allclose(model.predict(inputs, run.test[-1:]), probabilities[-1:], atol=1e-4)
    if run.entry.is_network:
        assert model.embed(inputs, run.test[:2]).shape == (2, model.classifier.head.in_features)


@pytest.mark.parametrize("method", ["hctnet", "handcrafted-mlp", "handcrafted-svm", "hybrid"])
def test_test_rows_sway_nothing_that_is_fitted(first_run, method, monkeypatch):
    run = first_run(method)

    def fitted():
        fit = Fit.begin(run, Stream(CPU))
        assert (fit.fold.labels[run.test] == -1).all()
        while not fit.learner.finished:
            run_to_end(fit.advance())
        return fit.learner.model().weights()

    before, inputs = fitted(), open_inputs(run.sources)
    scans = None if inputs.scans is None else inputs.scans.copy()
    if scans is not None:
        scans[run.test] = 255
    if inputs.features is not None:
        inputs.features.iloc[run.test] = 1e6
    monkeypatch.setattr("hctnet_ray.runs.fit.open_inputs", lambda sources: replace(inputs, scans=scans))
    torch.testing.assert_close(fitted(), before, rtol=0, atol=0)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_network_takes_every_presets_input(preset):
    for entry in resolve({"preset": preset}, methods=[*METHODS, "timm:test_vit"]).entries:
        if entry.is_network:
            entry = entry.fitted_to(1000, (496, 768))
            with torch.device("meta"):
                scans = torch.empty(2, 3 if entry.is_pretrained else 1, entry.input.height, entry.input.width)
                assert build_network(entry, 5).eval()(scans).shape == (2, 5), entry.label


def test_a_pretrained_network_starts_from_its_weights_and_statistics(first_run):
    from safetensors.torch import load_file

    run = first_run(PRETRAINED)
    classifier = Fit.begin(run, Stream(CPU)).learner.model().classifier
    torch.testing.assert_close(
        classifier.network.conv1[0].weight, load_file(run.start.weights)["conv1.0.weight"]
    )
    assert classifier.mean.flatten().tolist() == [0.5, 0.5, 0.5]


def test_folds_share_a_frozen_backbones_pass_over_the_scans(first_run, carry_out, tmp_path):
    frozen = {"train.backbone_lr": 0, "resources.cache": tmp_path / "cache"}
    first, other = (first_run(PRETRAINED, **frozen, seed=seed) for seed in (0, 1))
    carry_out(first)
    (shared,) = tmp_path.glob("cache/stores/*/*.npz")
    written = shared.stat().st_mtime_ns
    carry_out(other)
    assert [path.stat().st_mtime_ns for path in tmp_path.glob("cache/stores/*/*.npz")] == [written]
    stored = pd.read_parquet(other.folder.predictions("test")).filter(like="p_")
    np.testing.assert_allclose(
        load_run_model(other, CPU).predict(open_inputs(other.sources), other.test), stored, atol=1e-5
    )
