import numpy as np
import pytest
import torch
from torch import nn

from hctnet_ray.config.train import TrainSettings
from hctnet_ray.models.classifier import ScanClassifier
from hctnet_ray.training.augment import augment
from hctnet_ray.training.batches import Scans, pixel_statistics
from hctnet_ray.training.loop import Loop
from hctnet_ray.training.optimisation import learning_rate, make_loss
from hctnet_ray.training.scoring import over_scans
from hctnet_ray.training.streams import run_to_end

CPU = torch.device("cpu")
STORE = np.random.default_rng(0).integers(0, 256, (17, 4, 6), np.uint8)


def loop(**settings):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(24, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))
    settings = TrainSettings(**{"epochs": 3, "batch_size": 8, "lr": 0.05} | settings)
    classifier, scans = ScanClassifier(network, [0.5], [0.3]).eval(), Scans(STORE, np.arange(17), CPU)
    embeddings = over_scans(classifier.embed, scans, 8) if settings.frozen else None
    return Loop(classifier, scans, np.arange(17) % 2, 2, settings, 0, embeddings=embeddings)


def test_the_step_schedule_is_torchs():
    optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(1))], 3e-4)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 10, 0.1)
    for epoch in range(30):
        assert learning_rate(TrainSettings(), epoch + 0.99, 30) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


def test_one_cycle_peaks_at_the_rate_and_ends_at_zero():
    rates = [learning_rate(TrainSettings(schedule="one-cycle", lr=1), epoch, 10) for epoch in range(11)]
    assert (np.argmax(rates), max(rates), rates[-1]) == (2, 1, 0)


def test_the_squared_hinge_is_worked_out_by_hand():
    loss = make_loss(TrainSettings(loss="squared-hinge"), torch.tensor([0, 1]), 2)
    assert loss(torch.tensor([[0.5, 1.0]]), torch.tensor([0])) == pytest.approx((0.5**2 + 2**2) / 2)


def test_full_balance_gives_each_class_the_same_weight():
    labels, logits = torch.tensor([0, 0, 0, 1]), torch.randn(4, 2)
    each = nn.functional.cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(make_loss(TrainSettings(), labels, 2)(logits, labels), each.mean())
    balanced = make_loss(TrainSettings(class_balance=1), labels, 2)(logits, labels)
    torch.testing.assert_close(balanced, (each[:3].mean() + each[3]) / 2)


def test_batches_give_each_row_once_in_the_order_asked():
    rows, order = np.array([2, 5, 7, 11, 13]), torch.tensor([4, 0, 3, 1, 2])
    for scans in Scans(STORE, rows, CPU), Scans(STORE, rows, CPU, resident=torch.from_numpy(STORE)):
        np.testing.assert_array_equal(scans.pixels(order), STORE[rows[order]])
        np.testing.assert_allclose(torch.cat(list(scans.batches(2)))[:, 0] * 255, STORE[rows], atol=1e-4)


def test_pixel_statistics_are_of_the_given_rows_only():
    pixels = STORE[[1, 3]] / 255
    assert pixel_statistics(STORE, np.array([1, 3])) == pytest.approx((pixels.mean(), pixels.std()))


def test_the_papers_recipe_leaves_scans_as_they_are():
    scans = torch.rand(4, 1, 8, 12)
    assert augment(scans, TrainSettings()) is scans


def test_flips_are_left_to_right_and_differ_within_a_batch():
    torch.manual_seed(0)
    scan = torch.rand(1, 8, 12)
    changed = augment(scan.expand(32, -1, -1, -1), TrainSettings(flip=True))
    same, mirrored = (sum(torch.allclose(s, t, atol=1e-5) for s in changed) for t in (scan, scan.flip(2)))
    assert same + mirrored == 32
    assert min(same, mirrored) > 5


def test_training_lowers_the_loss_even_with_a_last_batch_of_one():
    training = loop(epochs=12)
    losses = [run_to_end(training.train_epoch(epoch)) for epoch in range(12)]
    assert losses[-1] < losses[0] / 2


def test_a_frozen_backbone_keeps_its_weights_and_statistics():
    training = loop(backbone_lr=0)
    before = {name: value.clone() for name, value in training.classifier.state_dict().items()}
    run_to_end(training.train_epoch(0))
    after = training.result.state_dict()
    assert {name for name in before if not before[name].equal(after[name])} == {
        "network.3.weight",
        "network.3.bias",
    }


def test_averaged_weights_lag_behind_the_trained_ones():
    training = loop(epochs=10, averaging=0.5, schedule="constant")
    start = training.classifier.head.weight.detach().clone()
    for epoch in range(10):
        run_to_end(training.train_epoch(epoch))
    assert 0 < (training.result.head.weight - start).norm() < (training.classifier.head.weight - start).norm()


def test_a_diverging_loss_is_an_error():
    training = loop(lr=1e38)
    with pytest.raises(FloatingPointError, match=r"lower train\.lr"):
        for epoch in range(3):
            run_to_end(training.train_epoch(epoch))
