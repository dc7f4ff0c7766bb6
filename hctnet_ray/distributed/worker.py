"""Runs a function that takes a `device` on the share that Ray gave this process."""

import ctypes
import platform
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from hctnet_ray.distributed.capacity import Share

if TYPE_CHECKING:
    import torch

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def claim_device(share: Share) -> "torch.device":
    """Set this process up for its share."""
    import torch

    torch.set_num_threads(share.cpus)
    if share.gpus and torch.cuda.is_available():
        device = torch.device("cuda", 0)  # Ray shows a worker only its own GPU
        torch.cuda.set_per_process_memory_fraction(float(share.gpus), device)
        torch.backends.cudnn.benchmark = True
        return device
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each step returns its activations to the kernel, and faults them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    return torch.device("cpu")


def is_out_of_memory(error: str) -> bool:
    """torch, CUDA, cuBLAS and cuDNN each have their own words for it."""
    return bool(re.search("MemoryError|out of memory|ALLOC(ATION)?_FAILED|can't allocate memory", error))


def _call(function: Callable[..., Any], share: Share, *arguments: Any) -> Any:
    try:
        return function(*arguments, device=claim_device(share))
    except Exception as error:
        return error


def call_each(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]], share: Share) -> Iterator[Any]:
    """The result of each call, or its exception, in order. As Ray tasks if Ray is up, or else here."""
    if not ((ray := sys.modules.get("ray")) and ray.is_initialized()):
        import torch

        threads = torch.get_num_threads()
        try:
            yield from (_call(function, share, *arguments) for arguments in calls)
        finally:
            torch.set_num_threads(threads)
        return
    # A process that has used a GPU holds some of its memory until it ends.
    task = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus, max_calls=1 if share.gpus else 0)(_call)
    for pending in [task.remote(function, share, *arguments) for arguments in calls]:
        try:
            yield ray.get(pending)
        except ray.exceptions.RayError as error:
            yield error
