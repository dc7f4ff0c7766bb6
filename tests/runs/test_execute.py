import threading
import time
from contextlib import suppress

import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hctnet_ray.methods.interface import log_loss
from hctnet_ray.runs.checkpoint import Checkpoints
from hctnet_ray.runs.work import Paused


@pytest.fixture
def runs(planned, phantom_folder, tiny, tmp_path):
    def plan(name="study", epochs=4, **settings):
        options = tiny | {"epochs": epochs, "settings": tiny["settings"] | settings}
        return planned(phantom_folder, tmp_path / name, **options)

    return plan


@pytest.fixture
def train(carry_out):
    """Gives the epochs that a run reported. It is paused after the epoch `until`."""

    def epochs_of(run, until=None):
        reports = []

        def advance(first, rows):
            while len(run.folder.read_curves()) < first:
                time.sleep(0.01)  # so that no checkpoint is passed over
            reports.append(first + len(rows))
            return reports[-1] != until

        with suppress(Paused):
            carry_out(run, advance=advance)
        return list(range(reports[0] + 1, len(run.folder.read_curves()) + 1))

    return epochs_of


def events_of(run):
    return EventAccumulator(str(run.study / "tensorboard" / run.entry.label / run.place)).Reload()


@pytest.mark.parametrize(
    "settings", [{}, {"train.keep": "best", "train.averaging": 0.5}, {"train.backbone_lr": 0}]
)
def test_a_resumed_run_equals_an_unbroken_one(runs, train, settings):
    whole, broken = runs("whole", **settings)[0], runs("broken", **settings)[0]
    train(whole)
    assert (train(broken, until=2), train(broken)) == ([1, 2], [3, 4])
    assert pd.read_parquet(broken.folder.predictions("test")).equals(
        pd.read_parquet(whole.folder.predictions("test"))
    )
    assert [event.step for event in events_of(broken).Scalars("loss/train")] == [1, 2, 3, 4]
    assert not broken.folder.checkpoints.exists()


@pytest.mark.parametrize(
    "damage", [lambda b: b[:1000], lambda b: b"", lambda b: b[:90_000] + bytes(999) + b[90_999:]]
)
@pytest.mark.parametrize(("torn", "again"), [(1, [3, 4]), (2, [1, 2, 3, 4])])
def test_a_damaged_checkpoint_gives_way_to_the_one_before_or_to_a_new_start(runs, train, damage, torn, again):
    run = runs()[0]
    train(run, until=3)
    kept = sorted(run.folder.checkpoints.iterdir())
    assert [path.name for path in kept] == ["epoch_000002.pt", "epoch_000003.pt"]
    for path in (*kept[-torn:], run.folder.curves):
        path.write_bytes(damage(path.read_bytes()))
    assert train(run) == again


def test_training_does_not_wait_for_a_slow_disk_and_its_last_state_is_stored(tmp_path):
    disk, stored, weights = threading.Event(), [], torch.zeros(1)
    with Checkpoints(tmp_path) as checkpoints:
        for epoch in range(1, 6):
            checkpoints.save(epoch, {"weights": weights.add_(1)}, lambda: stored.append(disk.wait()))
        weights.zero_()
        disk.set()
    assert len(stored) <= 2
    assert checkpoints.latest()["weights"] == 5


def test_early_stopping_restores_the_best_epoch(runs, train):
    settings = {
        "train.keep": "best",
        "train.patience": 2,
        "train.flip_test": False,
        "train.precision": "fp32",
    }
    run = runs(epochs=60, **settings, **{"train.schedule": "constant"})[0]
    train(run)
    losses = [row["validation_loss"] for row in run.folder.read_curves()]
    assert len(losses) < 60
    assert run.folder.read_facts()["epochs"] == losses.index(min(losses)) + 1 == len(losses) - 2
    kept = pd.read_parquet(run.folder.predictions("validation")).filter(like="p_").to_numpy()
    assert log_loss(kept, run.labels(run.validation)) == pytest.approx(min(losses), abs=1e-5)


def test_a_refit_trains_as_long_as_the_folds_before_it_chose(runs, train):
    *folds, refit = runs(epochs=5, **{"split.holdout": 0.3, "split.refit": True, "train.keep": "best"})
    for run in (*folds, refit):
        train(run)
    assert (len(refit.validation), len(refit.train)) == (0, len(folds[0].train) + len(folds[0].validation))
    assert len(refit.folder.read_curves()) == sorted(run.folder.read_facts()["epochs"] for run in folds)[1]


def test_tensorboard_gets_curves_and_confusion_matrices(runs, train):
    run = runs(epochs=2)[0]
    train(run)
    tags = events_of(run).Tags()
    assert {"loss/train", "loss/validation", "validation/oa", "train/lr", "train/images_per_s"} <= set(
        tags["scalars"]
    )
    assert set(tags["images"]) == {"confusion/validation", "confusion/test"}
