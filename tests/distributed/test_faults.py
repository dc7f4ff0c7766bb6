"""Faults that really happen to a study on its own Ray."""

import json
import signal
import sys

import pandas as pd
import pytest

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("no_other_host")]


def curves_of(out):
    return {path: json.loads(path.read_text()) for path in out.glob("runs/*/curves.json")}


def test_a_study_outlives_its_workers_its_driver_and_torn_files(
    start, phantom_folder, flags, unbroken, brake, hctnet, tmp_path
):
    out, cache, epochs = tmp_path / "out", tmp_path / "cache", 40
    arguments = ["cv", phantom_folder, "--out", out, *flags, "--folds", 3, "--epochs", epochs]
    arguments += ["--set", "resources.cpus_per_run=1", "--methods", "slow:build"]
    study = start("hctnet", *arguments, HCTNET_CACHE=cache)

    def trained():
        return sum(map(len, curves_of(out).values()))

    study.while_running((out / "study.json").exists)
    assert "Another command is using" in hctnet(*arguments)[1]
    for victim in ("RayTrainWorker", "TrainController"):
        before = trained()
        study.while_running(lambda before=before: trained() > before + 4)
        earlier = curves_of(out)
        study.kill_named(victim)
        stopped = trained()
        study.while_running(lambda stopped=stopped: trained() > stopped + 4)
        # An epoch's row holds its duration, so one that was trained again would differ.
        assert all(curves_of(out)[path][: len(rows)] == rows for path, rows in earlier.items())
    assert "interrupted, and will go on" in study.output

    study.while_running(lambda: any(out.glob("runs/*/checkpoints/epoch_*")))
    study.process.kill()
    study.until(lambda: not study.named("RayTrainWorker"), seconds=30)
    newest = max(out.glob("runs/*/checkpoints/epoch_*"), key=lambda path: path.name)
    for path in (newest, *cache.glob("stores/*.npy")):
        path.write_bytes(path.read_bytes()[:-3000] + bytes([7]) * 3000)
    brake.unlink()
    resumed = start("hctnet", *arguments, HCTNET_CACHE=cache)
    assert resumed.wait() == 0, resumed.output
    predictions = pd.read_parquet(out / "predictions" / "slow-build.parquet")
    assert predictions.equals(unbroken(epochs=epochs, methods="slow:build"))
    assert not list(out.glob("runs/*/checkpoints"))

    again = start("hctnet", *arguments, HCTNET_CACHE=cache)
    assert (again.wait(), len(again.family)) == (0, 1), again.output


@pytest.mark.parametrize(("command", "stop"), [("cv", signal.SIGTERM), ("tune", signal.SIGINT)])
def test_a_signal_stops_a_study_cleanly_and_says_how_to_resume(
    start, phantom_folder, flags, command, stop, tmp_path
):
    study = start("hctnet", command, phantom_folder, "--out", "out", *flags, "--folds", 3, "--epochs", 9999)
    study.while_running(lambda: any(tmp_path.glob("out/**/epoch_*.pt")))
    study.look()
    study.process.send_signal(stop)
    study.until(lambda: not study.survivors(), seconds=20)  # twice the promise, for a busy machine
    assert study.wait() == 130, study.output
    assert study.output.count("Run the same command again to resume.") == 1
    assert "Traceback" not in study.output


def test_a_full_disk_is_named_and_the_study_resumes_once_there_is_room(
    start, own_mounts, phantom_folder, flags, tmp_path
):
    script = """
        mkdir disk && mount -t tmpfs -o size=7m disk disk || exit
        "$@"; echo "first: $?"
        mount -o remount,size=200m disk && "$@"; echo "second: $?"
    """
    command = ["hctnet", "cv", phantom_folder, "--out", "disk/out", *flags, "--epochs", 3]
    study = start(*own_mounts, "sh", "-c", script, "sh", *command, "--folds", 2, "--set", "split.holdout=0.3")
    study.wait()
    assert "is full. What finished is kept. Make room, and run the same command" in study.output
    assert "first: 1" in study.output
    assert "second: 0" in study.output, study.output
    assert "Traceback" not in study.output


NETWORKS = """
import torch
from torch import nn

class Linear(nn.Linear):
    def __init__(self, classes, input_size):
        super().__init__(input_size[0] * input_size[1], classes)

    def forward(self, scans):
        return super().forward(scans.flatten(1))

class Hungry(Linear):
    \"""Simulates a network that fits only on a card of its own.\"""

    latest = None

    def forward(self, scans):
        if self.training:
            other, Hungry.latest = Hungry.latest, self
            self.steps = getattr(self, "steps", 0) + 1
            if self.steps > 1 and other is not self:
                raise torch.OutOfMemoryError("CUDA out of memory.")
        return super().forward(scans)

class Diverging(Linear):
    def forward(self, scans):
        return super().forward(scans) * (torch.nan if self.training else 1)

def raising(classes):
    raise KeyError("my own mistake")
"""
SCRIPT = """
import os, sys, tempfile
from pathlib import Path
from hctnet_ray.distributed.privacy import private_environment

os.environ.update(private_environment(Path(tempfile.mkdtemp(dir="."))))
import ray
from hctnet_ray.cli.main import main

ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False, log_to_driver=False)
main(sys.argv[1:])
"""


def test_a_run_short_of_gpu_memory_gets_the_whole_card_and_failed_ones_leave_a_gap(
    start, phantom_folder, flags, tmp_path
):
    (tmp_path / "mine.py").write_text(NETWORKS)
    (tmp_path / "script.py").write_text(SCRIPT)
    command = ["cv", phantom_folder, "--out", "out", *flags, "--epochs", 2]
    command += [
        "--folds",
        2,
        "--set",
        "split.holdout=0.3",
        "--methods",
        "mine:Diverging,mine:raising,mine:Hungry",
    ]
    study = start(sys.executable, "script.py", *command)
    assert study.wait() == 1, study.output
    assert "mine-Diverging fold 1: FloatingPointError: The loss is not a number" in study.output
    assert "mine-raising fold 0: KeyError: 'my own mistake'" in study.output
    assert "will go on alone and eagerly, because the GPU ran out of memory" in study.output
    methods = json.loads((tmp_path / "out" / "summary.json").read_text())["methods"]
    assert None not in methods["mine-Hungry"]["oa"]["folds"]
    assert methods["mine-raising"]["oa"]["mean"] is None
    assert "mine-raising" in (tmp_path / "out" / "report.html").read_text()
