"""One pass over a dataset's files, remembered so that the next pass reads only those that changed."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from hctnet_ray.data import scans
from hctnet_ray.data.cache import cache_section
from hctnet_ray.data.cores import on_all_cores
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.likeness import signature
from hctnet_ray.files import fingerprint, replacing
from hctnet_ray.preprocessing.decode import open_image

FORMAT = 1  # rises with any change to decoding, digests or signatures
_LOT = 16
_MODES = {"L": "grey", "P": "palette", "I;16": "16-bit", "I;16B": "16-bit", "F": "float"}


class Facts(NamedTuple):
    image: str
    stamp: str
    problem: str = ""
    """Why the scan cannot be read; then the rest is empty."""
    digest: str = ""
    height: int = 0
    width: int = 0
    format: str = ""
    header_patient: str = ""
    signature: bytes = b""
    blank: bool = False


def survey(dataset: Dataset, cache: Path, progress: Callable[[int], None] | None = None) -> pd.DataFrame:
    """A row of `Facts` for each of the dataset's. `progress` is given the number of scans just finished."""
    images = dataset.table["image"].tolist()
    names = [scans.split_frame(image)[0] for image in images]
    root = str(dataset.root)
    stamps = {name: _stamp(os.path.join(root, name)) for name in set(names)}  # noqa: PTH118 - Path is slower

    path = memory_path(dataset.root, cache, "files")
    known = recall(path, Facts._fields)
    rows = pd.Index(known["image"]).get_indexer(images).tolist()
    old_stamps = [*known["stamp"].tolist(), None]  # row -1 is a scan that is not known
    stale: dict[str, list[str]] = {}
    for image, name, row in zip(images, names, rows, strict=True):
        if old_stamps[row] != stamps[name]:
            stale.setdefault(name, []).append(image)
    report = progress or (lambda scans: None)
    report(len(images) - sum(map(len, stale.values())))
    if not stale:
        return known.take(rows).reset_index(drop=True)

    def read(lot: list[str]) -> list[Facts]:
        return [facts for name in lot for facts in _read(dataset.root / name, stale[name], stamps[name])]

    files = list(stale)
    size = max(1, _LOT * len(set(names)) // len(images))
    found: list[Facts] = []
    for lot in on_all_cores(read, (files[i : i + size] for i in range(0, len(files), size))):
        found += lot
        report(len(lot))
    fresh = pd.DataFrame(found)
    known = pd.concat([known, fresh]).drop_duplicates("image", keep="last") if len(known) else fresh
    remember(path, known[known["problem"] == ""])  # a problem may be mended without touching the file
    return known.take(pd.Index(known["image"]).get_indexer(images)).reset_index(drop=True)


def memory_path(root: Path, cache: Path, what: str) -> Path:
    key = fingerprint(FORMAT, str(root.resolve()))
    return cache_section(cache, "audits") / f"{key}-{what}.parquet"


def recall(path: Path, columns: tuple[str, ...]) -> pd.DataFrame:
    try:
        return pd.read_parquet(path, columns=list(columns), page_checksum_verification=True)
    except (OSError, pa.ArrowException):
        return pd.DataFrame(columns=list(columns))


def remember(path: Path, table: pd.DataFrame) -> None:
    with suppress(OSError), replacing(path) as temporary:  # a full disk only costs the next pass its speed
        table.to_parquet(temporary, index=False, write_page_checksum=True)


def _stamp(path: str) -> str:
    try:
        return scans.stamp(path)
    except OSError:
        return ""


def _read(path: Path, images: list[str], stamp: str) -> list[Facts]:
    try:
        with scans.reading(path.name):
            frames = scans.read_frames(path)
            kind = _format(path)
    except scans.UnreadableFile as error:
        return [Facts(image, stamp, error.reason) for image in images]
    patient = scans.read_header(path).patient if kind in scans.VENDOR_FORMATS.values() else ""
    found = []
    for image in images:
        try:
            with scans.reading(image):
                scan = scans.pick(frames, scans.split_frame(image)[1])
        except scans.UnreadableFile as error:
            found.append(Facts(image, stamp, error.reason))
        else:
            height, width = scan.shape
            pixels = (signature(scan), bool(scan.min() == scan.max()))
            found.append(Facts(image, stamp, "", scans.digest(scan), height, width, kind, patient, *pixels))
    return found


def _format(path: Path) -> str:
    if vendor := scans.VENDOR_FORMATS.get(path.suffix.lower()):
        return vendor
    with open_image(path) as image:
        return f"{image.format} {_MODES.get(image.mode, image.mode)}"
