"""The two ways in which a command fails without a traceback, and how other failures are told apart."""

import errno
import os
import re


class InputError(ValueError):
    """The data, settings or resources cannot be used. The message names the cause and the fix."""


class StudyError(RuntimeError):
    """Work was started and some of it failed. What finished is kept."""


def is_disk_full(error: str) -> bool:
    """By its text, since torch, safetensors and Ray each wrap the system's error in their own."""
    return any(os.strerror(code) in error for code in (errno.ENOSPC, errno.EDQUOT))


def is_out_of_memory(error: str) -> bool:
    """Know it by its text: torch, CUDA and cuBLAS each have their own words, and cuDNN finds no engine."""
    words = "MemoryError|out of memory|ALLOC(ATION)?_FAILED|can't allocate memory|unable to find an engine"
    return bool(re.search(words, error))


def is_cuda_error(error: str) -> bool:
    return bool(
        re.search("AcceleratorError|CUDA (driver )?error|cuDNN error|CUDNN_STATUS|CUBLAS_STATUS", error)
    )
