"""Studies on a simulated GPU: how runs share it, and each way back from the fast path."""

import gc
import json
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from simulated_gpu import GpuPool

import hctnet_ray
from hctnet_ray.training import shared_device
from hctnet_ray.training.loop import Loop

NETWORKS = """
import random

import torch
from torch import nn

class Plain(nn.Sequential):
    def __init__(self, classes):
        super().__init__(nn.Flatten(), nn.Linear(32 * 64, 8), nn.Dropout(0.3), nn.Linear(8, classes))

class Reading(Plain):
    def forward(self, scans):
        return super().forward(scans / scans.abs().max().item())

class Counting(Plain):
    calls = 0

    def forward(self, scans):
        self.calls += self.training
        return super().forward(scans) * (1 + self.calls % 3)

class Gambling(Plain):
    def forward(self, scans):
        return super().forward(scans) * (random.random() < 2)

class Broken(Plain):
    def forward(self, scans):
        if self.training:
            raise RuntimeError("CUDA error: device-side assert triggered")
        return super().forward(scans)
"""
EAGER = {}


@pytest.fixture
def study(without_ray, phantom_folder, tiny, tmp_path, monkeypatch):
    """Runs a study on a pool, and gives its losses by entry and fold, and its report's notes."""
    (tmp_path / "nets.py").write_text(NETWORKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop("nets", None)
    # A graph reads its rates in fp32. With the eager ones rounded too, the losses are equal to the last bit.
    rates = Loop._rates
    monkeypatch.setattr(Loop, "_rates", lambda *given: torch.tensor(rates(*given)).tolist())
    monkeypatch.setattr("hctnet_ray.study.conduct.require_resources", lambda *_: None)

    def run(pool, out="out", methods="nets:Plain", command=hctnet_ray.cross_validate, settings=(), **options):
        sizes = tiny["settings"] | {
            "train.batch_size": 5,
            "train.precision": "fp32",
            "report.examples": False,
        }
        options = tiny | {"epochs": 8, "methods": methods, "settings": sizes | dict(settings)} | options
        with without_ray(pool):
            command(phantom_folder, out, quiet=True, **options)
        return results(tmp_path / out)

    gc.freeze()  # as a worker does, since the card collects after each run
    yield run
    gc.unfreeze()


@pytest.fixture
def eager(study):
    """The losses of the plain network on the CPU."""
    if not EAGER:
        EAGER.update(study(None, "eager")[0])
    return EAGER


def results(folder):
    losses, notes = {}, {}
    for path in folder.glob("runs/*/run.json"):
        record = json.loads(path.read_text())
        key = record["method"], record["fold"]
        losses[key] = pd.read_json(path.with_name("curves.json"))["train_loss"].tolist()
        notes[key] = " ".join(record["notes"])
    return losses, notes


def failing(error, at=7):
    """Raises at one replay."""
    replays = iter(range(10**6))

    def before_replay(graph):
        if next(replays) == at:
            raise error

    return before_replay


def test_a_runs_losses_do_not_depend_on_its_neighbours(study, monkeypatch):
    uploads, upload = [], shared_device._upload
    monkeypatch.setattr(shared_device, "_upload", lambda *given: uploads.append(1) or upload(*given))
    options = {"methods": "nets:Plain,hctnet", "settings": {"model.drop_path": 0.3}}
    together, notes = study(shared := GpuPool(), "together", **options)
    assert (len(shared.gpus), len(uploads), set(notes.values())) == (1, 1, {""})
    replays = shared.gpus[0].replays
    assert len(set(replays)) == 6
    assert np.count_nonzero(np.diff(replays)) > len(replays) / 2

    alone, _ = study(one_by_one := GpuPool(), "alone", gpus_per_run=1, **options)
    assert set(one_by_one.gpus[0].replays) == {0}
    assert together == alone
    assert together == study(None, "eager", **options)[0]


def test_a_store_that_does_not_fit_is_streamed_and_runs_that_do_not_fit_take_turns(study, eager, monkeypatch):
    monkeypatch.setattr(shared_device, "_upload", None)
    streamed, notes = study(pool := GpuPool(memory=100_000))
    assert (set(pool.gpus[0].replays), set(notes.values())) == ({0}, {""})
    assert streamed == eager


@pytest.mark.parametrize(
    ("network", "cause", "workers"),
    [
        ("Counting", "did not reproduce", 1),
        ("Reading", "not be recorded", 2),
        ("Gambling", "not be recorded", 2),
    ],
)
def test_a_network_that_a_graph_would_change_trains_eagerly_with_a_note(
    study, tmp_path, network, cause, workers
):
    losses, notes = study(pool := GpuPool(), methods=f"nets:{network},nets:Plain")
    assert all((cause in note) == (network in method) for (method, _), note in notes.items()), notes
    assert len(pool.gpus) == workers  # a failed capture leaves its process unusable
    assert cause in (tmp_path / "out" / "report.html").read_text()
    assert losses == study(None, "eager", methods=f"nets:{network},nets:Plain")[0]


def test_a_graph_that_leaves_the_weights_wrong_is_caught_though_its_loss_is_right(study, eager):
    def skip_the_optimiser(graph):
        graph.operations = [entry for entry in graph.operations if "adam" not in str(entry[0])]

    losses, notes = study(GpuPool(before_replay=skip_the_optimiser))
    assert all("did not reproduce" in note for note in notes.values())
    assert losses == eager


@pytest.mark.parametrize(
    ("error", "cause", "suspects", "workers"),
    [
        (RuntimeError("CUDA error: an illegal memory access was encountered"), "CUDA reported", 3, 2),
        (torch.OutOfMemoryError("CUDA out of memory."), "out of memory", 1, 1),
        (
            RuntimeError("FIND was unable to find an engine to execute this computation"),
            "out of memory",
            1,
            1,
        ),
    ],
)
def test_after_an_error_on_the_card_each_suspect_goes_on_alone(study, eager, error, cause, suspects, workers):
    losses, notes = study(pool := GpuPool(before_replay=failing(error, at=20)))
    assert (sum(cause in note for note in notes.values()), len(pool.gpus)) == (suspects, workers)
    assert losses == eager


def test_an_error_that_comes_back_alone_fails_that_run_only(study, tmp_path):
    with pytest.raises(hctnet_ray.InputError, match="The GPU cannot train nets-Broken"):
        study(GpuPool(), "refused", "nets:Broken")
    # Only in an epoch's last batch, which the few steps that are tried beforehand do not have.
    (tmp_path / "nets.py").write_text(
        NETWORKS.replace("if self.training:", "if self.training and len(scans) == 2:")
    )
    with pytest.raises(hctnet_ray.StudyError, match="Broken fold 2: RuntimeError: CUDA error") as failure:
        study(GpuPool(), methods="nets:Plain,nets:Broken")
    assert "Plain" not in str(failure.value)
    assert sorted(results(tmp_path / "out")[0]) == [("nets:Plain", fold) for fold in range(3)]


def test_the_scores_are_those_of_the_saved_weights(study, phantom_folder, tmp_path):
    study(GpuPool(), methods="hctnet")
    stored = pd.read_parquet(tmp_path / "out/predictions/hctnet.parquet").query("fold == 1")
    model = hctnet_ray.load_model(tmp_path / "out", fold=1, calibrated=False, device="cpu")
    answers = model.predict([phantom_folder / image for image in stored["image"]])
    np.testing.assert_allclose(answers.filter(regex="^p_"), stored.filter(regex="^p_"), atol=1e-4)


def test_descriptors_leave_the_gpu_to_networks_and_a_hybrid_waits_for_its_extractor(study):
    given = []

    class Noting(GpuPool):
        def submit(self, tasks):
            given.extend((task.method, task.resources.gpus) for task in tasks if task.method)
            super().submit(tasks)

    losses, _ = study(Noting(), methods="handcrafted-mlp,hybrid", epochs=2)
    assert len(losses) == 9
    assert set(given) == {("glaucoma-cnn", 1), ("handcrafted-mlp", 0), ("hybrid", 1)}


def test_a_searchs_trials_share_the_card_and_score_as_they_do_one_by_one(study, tmp_path):
    settings = {"tune.search": "random", "tune.stopping": "none"}
    for pool, out in (GpuPool(), "shared"), (None, "eager"):
        study(pool, out, command=hctnet_ray.tune, trials=3, settings=settings)
    shared, eager = (pd.read_csv(tmp_path / out / "trials.csv") for out in ("shared", "eager"))
    pd.testing.assert_frame_equal(shared.drop(columns="seconds"), eager.drop(columns="seconds"))
