"""Heidelberg's raw `.vol` export, volumes and circle scans alike, on eyepy's description of the format."""

from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from hctnet_ray.data.header import Header, eye_from
from hctnet_ray.preprocessing.decode import Unreadable, check_limits

NAME = "Heidelberg raw"
_FIELDS = ("size_x", "size_y", "n_bscans", "scale_y", "size_x_slo", "size_y_slo", "bscan_hdr_size")
_TEXTS = ("version", "scan_position", "patient_id")


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        header = _header(file)
    patient = _text(header.patient_id)
    return Header(
        header.n_bscans, "" if patient == "unknown" else patient, eye_from(_text(header.scan_position))
    )


def read_frames(path: Path) -> list[np.ndarray]:
    from eyepy.core.utils import from_vol_intensity

    with path.open("rb") as file:
        header = _header(file)
        raw = (_b_scan(file, header, frame).data for frame in range(header.n_bscans))
        # Pixels outside the scanned area hold the largest float.
        return [from_vol_intensity(np.where((data > 0) & (data < 1e30), data, 0)) for data in raw]


def read_layers(path: Path, frame: int) -> tuple[np.ndarray, float]:
    """One B-scan's boundaries as (layers, columns) rows, NaN where missing, and a pixel's height in µm."""
    with path.open("rb") as file:
        header = _header(file)
        layers = _b_scan(file, header, frame).layer_segmentations
    return np.where((layers > 0) & (layers <= header.size_y), layers, np.nan).astype(
        float
    ), header.scale_y * 1e3


def _header(file: BinaryIO) -> Any:
    header = _header_format().parse_stream(file)
    if not header.version.startswith((b"HSF-OCT", b"ep-v")):
        raise Unreadable("is not a Heidelberg raw export; export it again")
    check_limits(header.n_bscans, header.size_y, header.size_x)
    if not header.n_bscans or file.seek(0, 2) < _offset(header, header.n_bscans):
        raise Unreadable("is truncated; export or copy it again")
    return header


def _b_scan(file: BinaryIO, header: Any, frame: int) -> Any:
    from eyepy.io.he.vol_reader import bscan_format

    file.seek(_offset(header, frame))
    block = file.read(_offset(header, frame + 1) - _offset(header, frame))
    return bscan_format.parse(block, size_x=header.size_x, size_y=header.size_y)


def _offset(header: Any, frame: int) -> int:
    localizer = header.size_x_slo * header.size_y_slo
    return 2048 + localizer + frame * (header.bscan_hdr_size + 4 * header.size_x * header.size_y)


@cache
def _header_format() -> Any:
    """eyepy's header without the fields that we do not use: it refuses blanked dates and accented ids."""
    import construct
    from eyepy.io.he.vol_reader import vol_format

    fields = []
    for field in vol_format.subcons[:-2]:  # the last two are the localizer and the B-scans
        raw = construct.Bytes(field.sizeof())
        fields.append(field if field.name in _FIELDS else field.name / raw if field.name in _TEXTS else raw)
    return construct.Struct(*fields)


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("latin-1").strip()
