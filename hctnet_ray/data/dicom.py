"""Ophthalmic DICOM."""

from pathlib import Path
from typing import Any

import numpy as np

from hctnet_ray.data.header import Header, eye_from
from hctnet_ray.preprocessing.decode import Unreadable, check_limits, to_levels

NAME = "DICOM"
# Exports hold these beside their B-scans: photographs, thickness maps, en face images, segmentations.
_OTHER_MODALITIES = {"OP", "OPM", "OPTENF", "OPTBSV", "OPV", "OAM", "SEG", "DOC", "SR", "XC"}
_OTHER_CLASSES = {
    "1.2.840.10008.5.1.4.1.1.66",  # a vendor's raw data
    "1.2.840.10008.5.1.4.1.1.104.1",  # PDF
    "1.2.840.10008.1.3.10",  # DICOMDIR
}
_TAGS = (
    "Modality PatientID ImageLaterality Laterality NumberOfFrames Rows Columns "
    "PhotometricInterpretation BitsStored BurnedInAnnotation"
)


def is_dicom(path: Path) -> bool:
    """By its mark, since scanners name these files `IM000001` or by a UID."""
    try:
        if not path.is_file():  # reading a pipe would hang
            return False
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False


def read_header(path: Path) -> Header:
    return _header(_tags(path))


def read_frames(path: Path) -> list[np.ndarray]:
    from pydicom import pixels

    tags = _tags(path)
    if not (count := _header(tags).frames):
        return []
    syntax = tags.file_meta.TransferSyntaxUID
    if not (decoder := pixels.get_decoder(syntax)).is_available:
        raise Unreadable(f"is {syntax.name}; install one of: {'; '.join(decoder.missing_dependencies)}")
    frames = list(pixels.iter_pixels(_whole(path) if syntax.is_deflated else path))
    if len(frames) < count:
        raise Unreadable("is truncated; export or copy it again")
    if tags.PhotometricInterpretation == "PALETTE COLOR":
        palette = _whole(path)
        return to_levels([pixels.apply_color_lut(frame, palette) for frame in frames])
    # Writers declare 16 bits whatever they hold, so only a smaller depth is believed.
    scans = to_levels(frames, tags.BitsStored if tags.BitsStored < 16 else None)
    return [255 - scan for scan in scans] if tags.PhotometricInterpretation == "MONOCHROME1" else scans


def _whole(path: Path) -> Any:
    import pydicom

    return pydicom.dcmread(path)


def _tags(path: Path) -> Any:
    import pydicom

    return pydicom.dcmread(path, stop_before_pixels=True, specific_tags=_TAGS.split())


def _header(tags: Any) -> Header:
    kind = tags.file_meta.get("MediaStorageSOPClassUID")
    is_printout = tags.get("BurnedInAnnotation") == "YES"  # its pixels show the patient's name
    if is_printout or kind in _OTHER_CLASSES or tags.get("Modality") in _OTHER_MODALITIES:
        return Header(frames=0)
    frames = int(tags.get("NumberOfFrames") or 1)
    check_limits(frames, tags.Rows, tags.Columns)
    side = tags.get("ImageLaterality") or tags.get("Laterality") or ""
    return Header(frames, str(tags.get("PatientID") or "").strip(), eye_from(side))
