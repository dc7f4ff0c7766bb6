"""Reading a scan, whatever kind of file holds it."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import Lock
from types import ModuleType

import numpy as np

from hctnet_ray.data import dicom, heidelberg_vol, heidelberg_xml
from hctnet_ray.data.header import Header
from hctnet_ray.errors import InputError
from hctnet_ray.preprocessing.decode import Unreadable, decode_pages, open_image, pages

_VENDORS = {".vol": heidelberg_vol, ".xml": heidelberg_xml, ".dcm": dicom, ".dicom": dicom}
_OPEN_VOLUMES = min(16, (os.cpu_count() or 1) + 2)
_TIFF = (".tif", ".tiff")
SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", *_TIFF, *_VENDORS})


class UnreadableFile(InputError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.args[0]} {self.reason}."


def read_scan(root: Path, image: str) -> np.ndarray:
    """A dataset's scan as read-only (h, w) uint8."""
    name, frame = split_frame(image)
    with reading(name):
        path = root / name
        if frame is None:
            return pick(read_frames(path), frame)
        lock, scans = _volume(path, stamp(path))
        with lock:
            scans[:] = scans or read_frames(path)
            return pick(scans, frame)


def read_header(path: Path) -> Header:
    vendor = vendor_of(path)
    if not vendor and _suffix(path) not in _TIFF:
        return Header()
    try:
        with reading(path.name):
            _require_content(path)
            if vendor:
                return vendor.read_header(path)
            with open_image(path) as image:
                return Header(len(pages(image)))
    except UnreadableFile:
        return Header(damaged=True)


def read_frames(path: Path) -> list[np.ndarray]:
    """Every scan in a file. Call it within `reading`."""
    _require_content(path)
    vendor = vendor_of(path)
    scans = vendor.read_frames(path) if vendor else decode_pages(path)
    for scan in scans:
        scan.flags.writeable = False
    return scans


def vendor_of(path: Path) -> ModuleType | None:
    """The module that reads a scanner's own format: it has NAME, read_header and read_frames."""
    suffix = _suffix(path)
    if suffix and not suffix[1:].isdecimal():
        return _VENDORS.get(suffix)
    return dicom if split_frame(path.name)[1] is None and dicom.is_dicom(path) else None


def pick(scans: list[np.ndarray], frame: int | None) -> np.ndarray:
    if not scans:
        raise Unreadable("holds no B-scan; leave it out")
    if (frame is None and len(scans) > 1) or (frame or 0) >= len(scans):
        raise Unreadable(f"holds {len(scans)} scans; name one by adding #0 to #{len(scans) - 1}")
    return scans[frame or 0]


def split_frame(image: str) -> tuple[str, int | None]:
    """`eye.vol#3` as (`eye.vol`, 3). A file's name may hold a # of its own, but not end like this."""
    name, mark, frame = image.rpartition("#")
    return (name, int(frame)) if mark and frame.isdecimal() else (image, None)


def digest(scan: np.ndarray) -> str:
    """A name for the pixels, the same in every format that holds them exactly."""
    content = hashlib.sha256(str(scan.shape).encode())
    content.update(np.ascontiguousarray(scan).data)
    return content.hexdigest()[:32]


def stamp(path: str | Path) -> str:
    """Changes when the file does. The change time catches an edit that restores the modification time."""
    own = _file_stamp(path)
    if not str(path).lower().rstrip().endswith(".xml"):
        return own
    return " ".join([own, *map(_file_stamp, _parts(Path(path), own))])


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises into the file's name, the cause and the fix."""
    try:
        yield
    except Unreadable as error:
        raise UnreadableFile(name, str(error)) from None
    except ImportError:
        raise InputError(
            f"{name} needs the vendor extra. In a clone of hctnet-ray: pip install '.[vendor]'"
        ) from None
    except FileNotFoundError:
        raise UnreadableFile(name, "does not exist; correct its path, or copy it again") from None
    except MemoryError:
        raise
    except Exception as error:  # decoders raise anything on damage, and may quote a header's personal fields
        system = error.strerror if isinstance(error, OSError) else None
        reason = f"cannot be opened ({system})" if system else "is damaged or truncated"
        raise UnreadableFile(name, f"{reason}; export or copy it again") from None


def _suffix(path: Path) -> str:
    return path.suffix.lower().rstrip()


def _require_content(path: Path) -> None:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise Unreadable("is a folder; name each of its scans instead")
    if not stat.S_ISREG(status.st_mode):  # reading a pipe would hang
        raise Unreadable("is not a regular file; remove it")
    if not status.st_size:
        raise Unreadable("is empty; export or copy it again")


def _file_stamp(path: str | Path) -> str:
    try:
        status = os.stat(path)  # noqa: PTH116  (making a million Paths takes seconds)
    except OSError:
        return "missing"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


@lru_cache(maxsize=_OPEN_VOLUMES)
def _parts(path: Path, stamp: str) -> tuple[Path, ...]:
    return read_header(path).parts


@lru_cache(maxsize=_OPEN_VOLUMES)
def _volume(path: Path, stamp: str) -> tuple[Lock, list[np.ndarray]]:
    """A place for a file's frames, so that it is decoded once however many threads ask for them."""
    return Lock(), []
