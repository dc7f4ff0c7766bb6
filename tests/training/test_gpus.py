"""A machine whose GPU torch cannot use, with a made-up nvidia-smi."""

import os

import pytest
import torch

import hctnet_ray
from hctnet_ray.training.gpus import gpu_problem


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def with_card(cuda, capability, torch_finds_it=False):
        (program := tmp_path / "nvidia-smi").write_text(
            f'#!/bin/sh\n[ -z "$1" ] && echo "CUDA Version: {cuda}" || echo {capability}\n'
        )
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        answers = {
            "is_available": torch_finds_it,
            "device_count": 1,
            "get_arch_list": ["sm_75", "sm_90", "sm_120", "compute_120"],
            "get_device_capability": tuple(map(int, capability.split("."))),
            "get_device_name": "The card",
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return with_card


@pytest.mark.parametrize(
    ("cuda", "capability", "found", "advice"),
    [
        ("13.0", "7.0", True, "this torch needs 7.5. Install the cu126 build"),
        ("12.4", "8.0", False, "goes up to 12.4. Install the cu126 build"),
        ("12.8", "12.0", False, "Install the cu128 build"),
        ("11.4", "7.0", False, "Upgrade the driver to 525 or later. Install the cu126 build"),
    ],
)
def test_the_build_to_install_is_named(machine, cuda, capability, found, advice):
    machine(cuda, capability, found)
    problem = gpu_problem()
    assert advice in f"{problem.text} {problem.fix}"


def test_a_card_that_torch_was_built_for_is_no_problem(machine):
    machine("13.0", "8.9", torch_finds_it=True)
    assert gpu_problem() is None


def test_training_and_prediction_stop_unless_the_cpu_was_asked_for(
    machine, hctnet, phantom_folder, tiny, tmp_path, trained, monkeypatch
):
    machine("12.4", "7.0")
    status, printed = hctnet("cv", tmp_path / "unread", "--out", tmp_path / "out")
    assert (status, "cu126" in printed, "--gpus-per-run 0" in printed) == (2, True, True)
    hctnet_ray.cross_validate(phantom_folder, tmp_path / "out", gpus_per_run=0, quiet=True, **tiny)
    with pytest.raises(hctnet_ray.InputError, match="cu126"):
        hctnet_ray.cross_validate(phantom_folder, tmp_path / "out", methods="vit", quiet=True, **tiny)

    predict = ["predict", tmp_path / "out", phantom_folder, "--out", tmp_path / "answers.csv"]
    status, printed = hctnet(*predict)
    assert (status, "cu126" in printed, "--device cpu" in printed) == (2, True, True)
    assert hctnet(*predict, "--device", "cpu")[0] == 0
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert hctnet(*predict)[0] == 0
