"""The two ways in which a command fails without a traceback."""

import errno
import os


class InputError(ValueError):
    """The data, settings or resources cannot be used. The message names the cause and the fix."""


class StudyError(RuntimeError):
    """Work was started and some of it failed. What finished is kept."""


def is_disk_full(error: str) -> bool:
    """By its text, since torch, safetensors and Ray each wrap the system's error in their own."""
    return any(os.strerror(code) in error for code in (errno.ENOSPC, errno.EDQUOT))
