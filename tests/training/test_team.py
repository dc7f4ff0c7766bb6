import subprocess
import sys

import pytest
import torch

from hctnet_ray.training.team import Team

# Batches of 7 do not divide between two workers, and the last one has 2 scans.
SCRIPT = """
import os
import sys
import numpy as np
import torch
from torch import distributed, nn
from hctnet_ray.config.train import TrainSettings
from hctnet_ray.models.classifier import ScanClassifier
from hctnet_ray.models.layers import ConvBlock
from hctnet_ray.training.batches import Scans
from hctnet_ray.training.loop import Loop
from hctnet_ray.training.team import Team
from hctnet_ray.training.streams import run_to_end

def trained(team):
    torch.manual_seed(0)
    network = nn.Sequential(ConvBlock(1, 4, norm=True), nn.Flatten(), nn.Linear(4 * 64, 3))
    classifier = ScanClassifier(network, [0.5], [0.25])
    store = np.random.default_rng(0).integers(0, 256, (23, 8, 8), np.uint8)
    changes = {"flip": True, "noise": 0.1, "class_balance": 1, "precision": "fp32"}
    settings = TrainSettings(epochs=2, batch_size=7, optimizer="adadelta", lr=1, **changes)
    scans, labels = Scans(store, np.arange(23), torch.device("cpu")), np.arange(23) % 5 % 3
    loop = Loop(classifier, scans, labels, 3, settings, 0, team)
    losses = [run_to_end(loop.train_epoch(epoch)) for epoch in range(2)]
    return {"loss": torch.tensor(losses), **classifier.state_dict()}

rank = int(sys.argv[1])
distributed.init_process_group("gloo", "file://" + sys.argv[2], rank=rank, world_size=2)
team = Team(rank, 2)
torch.testing.assert_close(trained(team), trained(Team()), atol=1e-5, rtol=1e-4)
for count in (1, 5):
    rows = torch.arange(1.0, count + 1)
    assert team.joined(rows[team.part(count)], count).equal(rows)
assert team.leaders(lambda: rank + 7) == 7
os._exit(0)  # as under Ray: gloo's threads outlive their group, and can abort Python's shutdown
"""


def test_two_workers_reach_the_weights_statistics_and_loss_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    commands = [[sys.executable, "-c", SCRIPT, rank, tmp_path / "group"] for rank in "01"]
    workers = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for command in commands]
    errors = [worker.communicate(timeout=300)[1] for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0], errors


@pytest.mark.parametrize("count", [1, 2, 3, 7, 32])
def test_the_workers_means_average_to_the_mean_of_the_whole_batch(count):
    values, teams = torch.rand(count), [Team(rank, 3) for rank in range(3)]
    means = [team.weight(count) * values[team.part(count)].mean() for team in teams]
    assert sum(means) / 3 == pytest.approx(values.mean())
