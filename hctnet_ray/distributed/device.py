"""Sets a process up for the cores and the GPU that Ray gave it."""

import ctypes
import gc
import platform
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def claim_device(cpus: int, gpu: int | None = None) -> "torch.device":
    """Use so many threads, and the GPU of this index. A GPU that Ray only simulates gives the CPU."""
    import torch

    torch.set_num_threads(cpus)
    if gpu is not None and torch.cuda.is_available():
        device = torch.device("cuda", gpu)
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
        return device
    keep_freed_memory()
    return torch.device("cpu")


def collect_rarely() -> None:
    """Raise Python's threshold for collecting, at which imports spend a third of their time on it."""
    gc.set_threshold(100_000)


def keep_freed_memory() -> None:
    """Stop each step from returning its activations to the kernel, and faulting them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
