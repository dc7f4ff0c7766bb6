import sys
from importlib import metadata

import pytest
import torch

import hctnet_ray
from hctnet_ray.study import machine
from hctnet_ray.training import gpus


@pytest.fixture
def problems(monkeypatch, tmp_path):
    """Of a machine on which torch finds no GPU, with this nvidia-smi."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(gpus, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(machine, "LITTLE_ROOM", 0)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def found(smi=None, **arguments):
        if smi:
            (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{smi}'\n")
            (tmp_path / "nvidia-smi").chmod(0o755)
        return [f"{f.topic}: {f.text} {f.fix}" for f in hctnet_ray.doctor(**arguments) if f.fix]

    return found


def test_a_machine_without_a_gpu_is_in_order(problems, hctnet, tmp_path):
    status, printed = hctnet("doctor", "--out", tmp_path / "new" / "study")
    assert status == 0, printed
    assert all(word in printed for word in (torch.__version__.partition("+")[0], "CPU cores", "GB free"))
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("smi", "built", "expected"),
    [
        ("Driver Version: 535.1 CUDA Version: 12.2", "13.0", "goes up to 12.2. Install the cu126 build"),
        (
            "Driver Version: 535.1 CUDA Version: 12.2",
            None,
            "for the CPU alone. Install the cu126 build",
        ),
        ("Failed to initialize NVML: Driver/library version mismatch", "13.0", "version mismatch Reboot"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_explained(problems, hctnet, monkeypatch, smi, built, expected):
    monkeypatch.setattr(torch.version, "cuda", built)
    (problem,) = problems(smi)
    assert expected in problem
    assert hctnet("doctor")[0] == 1


def test_a_card_without_a_driver_is_found(problems, tmp_path):
    (card := tmp_path / "pci" / "0000:01:00.0").mkdir(parents=True)
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    assert "Install NVIDIA's driver" in problems()[0]


def test_broken_packages_are_named(problems, monkeypatch):
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "2.9.0" if name == "ray" else version(name))
    monkeypatch.setattr("hctnet_ray.data.dali.installed", lambda: True)
    for module in ("torchvision", "nvidia.dali"):
        monkeypatch.setitem(sys.modules, module, None)
    ray, torchvision, dali = problems()
    assert ("2.9.0 is installed" in ray, "together" in torchvision, "uninstall it" in dali) == (True,) * 3


def test_storage_that_cannot_be_written_is_explained(problems, s3, tmp_path):
    (tmp_path / "file").touch()
    assert problems(out=s3) == []
    assert "Not a directory" in problems(out=tmp_path / "file" / "study")[0]
    assert "bucket exists" in problems(out="s3://missing/study")[0]


def test_a_cluster_of_another_ray_or_none_at_all_is_explained(problems, s3_server, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("Version mismatch: The cluster was started with:\n    Ray: 2.9.0")

    assert "Nothing answers" in problems(address="127.0.0.1:1")[0]
    monkeypatch.setattr("ray.init", refuse)
    (problem,) = problems(address=s3_server["AWS_ENDPOINT_URL"].removeprefix("http://"))
    assert "Ray: 2.9.0" in problem
    assert "same versions" in problem
