"""Runs a function that takes a `device` on the share that Ray gave this process."""

import ctypes
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

    from hctnet_ray.distributed.capacity import Share

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def claim_device(share: "Share") -> "torch.device":
    """Set this process up for its share."""
    import torch

    torch.set_num_threads(share.cpus)
    if share.gpus and torch.cuda.is_available():
        device = torch.device("cuda", 0)  # Ray shows a worker only its own GPU
        torch.cuda.set_per_process_memory_fraction(float(share.gpus), device)
        torch.backends.cudnn.benchmark = True
        return device
    keep_freed_memory()
    return torch.device("cpu")


def keep_freed_memory() -> None:
    """Otherwise each step returns its activations to the kernel, and faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def is_out_of_memory(error: str) -> bool:
    """torch, CUDA, cuBLAS and cuDNN each have their own words for it."""
    return bool(re.search("MemoryError|out of memory|ALLOC(ATION)?_FAILED|can't allocate memory", error))


@contextmanager
def borrowed(share: "Share") -> Iterator["torch.device"]:
    """As `claim_device`, in a process that is the user's, and is left as it was."""
    import torch

    threads, on_gpu = torch.get_num_threads(), share.gpus and torch.cuda.is_available()
    torch.set_num_threads(share.cpus)
    try:
        with torch.random.fork_rng([0] if on_gpu else []):
            yield torch.device("cuda", 0) if on_gpu else torch.device("cpu")
    finally:
        torch.set_num_threads(threads)


def outcome(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Its result, or its exception."""
    try:
        return function(*arguments, **options)
    except Exception as error:
        return error
