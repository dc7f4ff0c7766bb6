"""Whether this machine has GPUs, whether torch can use them, and which build of torch could."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from hctnet_ray.errors import InputError

PCI_DEVICES, NVIDIA, DISPLAY = Path("/sys/bus/pci/devices"), "0x10de", "0x03"
TURING, BLACKWELL = 7.5, 10.0  # compute capabilities: CUDA 13 needs the first, and the second needs 12.8


@dataclass(frozen=True)
class GpuProblem:
    text: str
    fix: str


def local_gpus() -> int:
    """Count the GPUs that torch finds, which is fewer than Ray does if the driver or the build is wrong."""
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def require_usable_gpu(for_the_cpu: str = "--gpus-per-run 0") -> None:
    """Refuse to fall back on the CPU where there is a GPU, unless the user has hidden it from CUDA."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and (problem := gpu_problem()):
        raise InputError(
            f"This machine's GPU cannot be used. {problem.text} {problem.fix} To use the CPU instead, give "
            f"{for_the_cpu}."
        )


def gpu_problem() -> GpuProblem | None:
    """Say why torch cannot use this machine's NVIDIA card. A machine without one has no problem."""
    driver = _nvidia_smi()
    if driver is None and not _has_card():
        return None
    import torch

    if torch.cuda.is_available():
        return _card_too_old(driver or "")
    if driver is None:
        return GpuProblem(
            "There is an NVIDIA card, but no driver: nvidia-smi is missing.",
            "Install NVIDIA's driver. In a container, start it with `--gpus all`.",
        )
    if not (newest := _newest_cuda(driver)):
        said = driver.strip().partition("\n")[0]
        return GpuProblem(f"The driver does not answer: {said}", "Reboot, or install it again.")
    if not (built := torch.version.cuda):
        return GpuProblem("This torch is built for the CPU alone.", _install(newest, _capability()))
    if int(float(built)) > int(newest):
        text = f"torch is built for CUDA {built}, and the driver goes up to {newest:.1f}."
        return GpuProblem(text, _install(newest, _capability()))
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return GpuProblem(f"CUDA_VISIBLE_DEVICES is {visible!r}, which leaves torch no GPU.", "Unset it.")
    return GpuProblem("The driver answers, but torch finds no GPU.", "Check that you may open /dev/nvidia*.")


def _card_too_old(driver: str) -> GpuProblem | None:
    """Find a card for which this torch has no kernels. torch counts it, and fails at its first step."""
    import torch

    built_for = [
        int(found[1]) / 10 for name in torch.cuda.get_arch_list() if (found := re.search(r"_(\d+)", name))
    ]
    for index in range(torch.cuda.device_count()) if built_for else ():
        major, minor = torch.cuda.get_device_capability(index)
        if (capability := major + minor / 10) < min(built_for):
            return GpuProblem(
                f"{torch.cuda.get_device_name(index)} has compute capability {capability:.1f}, and this "
                f"torch needs {min(built_for):.1f}.",
                _install(_newest_cuda(driver) or 12, capability),
            )
    return None


def _install(newest_cuda: float, capability: float) -> str:
    """Name the build of torch that suits a driver and a card."""
    if capability < TURING:
        build = "cu126"
    elif newest_cuda >= 13:
        build = "cu130"
    else:
        build = "cu128" if capability >= BLACKWELL else "cu126"
    upgrade = "Upgrade the driver to 525 or later. " * (newest_cuda < 12)
    return f"{upgrade}Install the {build} build of torch and torchvision, as pytorch.org/get-started shows."


def _newest_cuda(driver: str) -> float | None:
    found = re.search(r"CUDA (?:UMD )?Version: *(\d+\.\d+)", driver)
    return float(found[1]) if found else None


def _capability() -> float:
    """Ask the driver for the oldest card's compute capability. One that cannot say is old, like its cards."""
    answer = _nvidia_smi("--query-gpu=compute_cap", "--format=csv,noheader") or ""
    return min(map(float, re.findall(r"^\d+\.\d+$", answer, re.MULTILINE)), default=0)


def _nvidia_smi(*arguments: str) -> str | None:
    try:
        return subprocess.run(
            ["nvidia-smi", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=20,
        ).stdout
    except subprocess.TimeoutExpired:
        return "nvidia-smi hangs."
    except OSError:
        return None


def _has_card() -> bool:
    return any(
        (device / "vendor").read_text().strip() == NVIDIA
        and (device / "class").read_text().startswith(DISPLAY)
        for device in PCI_DEVICES.glob("*")
    )
