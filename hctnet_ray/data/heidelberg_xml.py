"""Heidelberg's XML export: an XML file that lists images beside it, read as one file of many frames."""

import json
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from hctnet_ray.data.header import Header, eye_from
from hctnet_ray.preprocessing.decode import Unreadable, check_limits, decode

NAME = "Heidelberg XML"
MAX_BYTES = 64 * 2**20
_SERIES = "BODY/Patient/Study/Series"
_IMAGES = f"{_SERIES}/Image"


def read_header(path: Path) -> Header:
    try:
        export = _parse(path)
    except (Unreadable, ElementTree.ParseError):  # without the list, a localizer would pass for a B-scan
        return Header(parts=tuple(sorted(path.parent.glob("*.[tT][iI][fF]*"))), damaged=True)
    if export is None:
        return Header(frames=0)
    series = export.iterfind(_SERIES)
    eyes = tuple(eye_from(one.findtext("Laterality", "")) for one in series for _ in _b_scans(one, "Image"))
    return Header(
        frames=len(eyes),
        patient=export.findtext("BODY/Patient/PatientID", "").strip(),
        eye=eyes[0] if len(set(eyes)) == 1 else "",
        eyes=eyes * (len(set(eyes)) > 1),
        parts=tuple(_files(path, export.findall(_IMAGES))),
    )


def read_frames(path: Path) -> list[np.ndarray]:
    export = _parse(path)
    files = [] if export is None else _files(path, _b_scans(export))
    scans: list[np.ndarray] = []
    for file in files:
        try:
            scans.append(decode(file))
        except (OSError, Unreadable):
            raise Unreadable(f"lists {file.name}, which is missing or damaged; export it again") from None
        check_limits(len(files), *scans[-1].shape)
    return scans


def _parse(path: Path) -> ElementTree.Element | None:
    """The export, or None for other XML. eyepy's reader fails on real exports, at their laterality."""
    with path.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))  # from the byte-order mark, else UTF-8
    # Bytes that are not UTF-8 occur in names, which we do not read.
    with path.open(encoding=encoding, errors="replace") as file:
        start = file.read(4096)
        if "<HEDX" not in start:
            return None
        if path.stat().st_size > MAX_BYTES:
            raise Unreadable(f"is past the limit of {MAX_BYTES >> 20} MiB of XML; export fewer scans at once")
        export = ElementTree.fromstring(start + file.read())
    if len(export.findall("BODY/Patient")) > 1:
        raise Unreadable("lists several patients; export each on their own")
    return export


def _b_scans(export: ElementTree.Element, path: str = _IMAGES) -> list[ElementTree.Element]:
    return [image for image in export.iterfind(path) if image.findtext("ImageType/Type", "").strip() == "OCT"]


def _files(path: Path, images: list[ElementTree.Element]) -> list[Path]:
    """ExamURL is a path on the exporting Windows machine, where letter case does not count."""
    beside = {file.name.lower(): file for file in path.parent.iterdir()}
    names = [PureWindowsPath(image.findtext("ImageData/ExamURL", "").strip()).name for image in images]
    return [beside.get(name.lower(), path.parent / name) for name in names]
