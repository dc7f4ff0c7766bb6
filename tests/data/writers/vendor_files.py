"""Small synthetic files in the scanners' own formats."""

import struct

import numpy as np
import pydicom
from PIL import Image

NAME, BORN = "Müllerin", "19470312"
MISSING = np.finfo(np.float32).max


def volume(seed=0, count=3):
    return np.random.default_rng(seed).integers(0, 256, (count, 24, 40), np.uint8)


def write_dicom(path, scans, patient="P1", bits=8, photometric="MONOCHROME2", modality="OPT", syntax=None):
    file = pydicom.Dataset()
    file.SOPClassUID, file.SpecificCharacterSet = "1.2.840.10008.5.1.4.1.1.77.1.5.4", "ISO_IR 100"
    file.Modality, file.ImageLaterality = modality, "L"
    file.PatientID, file.PatientName, file.PatientBirthDate = patient, NAME, BORN
    file.set_pixel_data(scans, photometric, bits)
    if syntax == pydicom.uid.RLELossless:
        file.compress(syntax)
    elif syntax:
        file.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)


def write_vol(path, raw, layers=None, patient="P1"):
    count, height, width = raw.shape
    layers = np.full((3, width), MISSING) if layers is None else layers
    header = bytearray(2048)
    struct.pack_into("<12s3i3d2i", header, 0, b"HSF-OCT-103", width, count, height, 0.01, 0.1, 0.004, 8, 8)
    struct.pack_into("<4sqii", header, 84, b"OD", -1, 3, 256 + 4 * layers.size)
    struct.pack_into("<24sd", header, 140, patient.encode("latin-1"), np.nan)
    start = struct.pack("<12si4d2i", b"HSF-BS-103", 256 + 4 * layers.size, 0, 0, 0, 0, len(layers), 256)
    before = start.ljust(256, b"\0") + layers.astype("<f4").tobytes()
    path.write_bytes(header + bytes(64) + b"".join(before + scan.astype("<f4").tobytes() for scan in raw))


def write_export(folder, scans, patient="P1"):
    """The images' names sort against the scan order."""
    folder.mkdir(parents=True)
    images = ""
    for index, scan in enumerate([volume(9)[0, :, :24], *scans]):
        name = f"{0xF00 - index:X}.tif"
        Image.fromarray(scan).convert("RGB").save(folder / name)
        images += (
            f"<Image><ImageType><Type>{'OCT' if index else 'LOCALIZER'}</Type></ImageType>"
            rf"<ImageData><ExamURL>file:///C:\Export\{NAME}\{name.upper()}</ExamURL></ImageData></Image>"
        )
    (folder / "export.xml").write_text(
        f"<?xml version='1.0'?><HEDX><BODY><Patient><PatientID>{patient}</PatientID>"
        f"<LastName>{NAME}</LastName><Birthdate>{BORN}</Birthdate>"
        f"<Study><Series><Laterality>R</Laterality>{images}</Series></Study></Patient></BODY></HEDX>",
        encoding="latin-1",
    )
    return folder / "export.xml"


def changed(path, **tags):
    file = pydicom.dcmread(path)
    file.update(tags)
    file.save_as(path, enforce_file_format=True)
