"""What differs between devices: precision, waiting, and names."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def mixed_dtype(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that this device computes in natively, if any."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else None


@contextmanager
def exact() -> Iterator[None]:
    """Full fp32: cuDNN would otherwise round the inputs of convolutions to ten bits."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Compute on so many threads in the block, and leave the process as it was."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name, threads = (
        torch.cpu.get_capabilities().get("cpu_name") or platform.machine(),
        torch.get_num_threads(),
    )
    return f"{name}, {threads} thread{'s' * (threads > 1)}"
