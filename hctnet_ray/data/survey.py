"""One pass over a dataset's files, remembered so that the next pass reads only those that changed."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from hctnet_ray.data import scans
from hctnet_ray.data.cache import cache_section
from hctnet_ray.data.cores import on_all_cores
from hctnet_ray.data.dataset import MASKS, Dataset
from hctnet_ray.data.likeness import signature
from hctnet_ray.files import fingerprint, replacing
from hctnet_ray.preprocessing.decode import Unreadable, open_image

FORMAT = 3  # rises with any change to decoding, digests or signatures
_LOT = 32
_FILES_PER_TRACE = 40  # only a file's header holds the interpreter, so it takes many to repay a process
_MODES = {"L": "grey", "P": "palette", "I;16": "16-bit", "I;16B": "16-bit", "F": "float"}


class Facts(NamedTuple):
    image: str
    stamp: str
    problem: str = ""
    """Why the scan cannot be read; then the rest is empty."""
    digest: str = ""
    file_digest: str = ""
    """Of the bytes of an image file that holds one scan; else the same as `digest`."""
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
    stamps = {name: scans.stamp(os.path.join(root, name)) for name in set(names)}  # noqa: PTH118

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

    files = ((name, stale[name], stamps[name]) for name in stale)
    lot = max(1, _LOT * len(stamps) // len(images))
    found: list[Facts] = []
    for facts in on_all_cores(
        partial(_read, dataset.root), files, lot, traced=len(stale) // _FILES_PER_TRACE
    ):
        found += facts
        report(len(facts))
    fresh = pd.DataFrame(found)
    known = pd.concat([known, fresh]).drop_duplicates("image", keep="last") if len(known) else fresh
    remember(path, known[known["problem"] == ""])  # a problem may be mended without touching the file
    return known.take(pd.Index(known["image"]).get_indexer(images)).reset_index(drop=True)


def survey_with_masks(
    dataset: Dataset, cache: Path, progress: Callable[[int], None] | None = None
) -> pd.DataFrame:
    """As `survey`, where a mask that cannot be read is its scan's problem."""
    facts = survey(dataset, cache, progress)
    for column in dataset.table.columns.intersection(MASKS):
        masks = dataset.table[column].fillna("")
        if (named := masks[masks != ""].drop_duplicates()).empty:
            continue
        problems = survey(Dataset(dataset.root, named.to_frame("image")), cache).set_index("image")["problem"]
        problem = masks.map(problems).fillna("")
        broken = (problem != "") & (facts["problem"] == "")
        facts["problem"] = facts["problem"].mask(broken, "has the mask " + masks + ", which " + problem)
    return facts


def memory_path(root: Path, cache: Path, what: str, suffix: str = ".parquet") -> Path:
    key = fingerprint(FORMAT, str(root.resolve()))
    return cache_section(cache, "audits") / f"{key}-{what}{suffix}"


def recall(path: Path, columns: tuple[str, ...]) -> pd.DataFrame:
    try:
        return pd.read_parquet(path, columns=list(columns), page_checksum_verification=True)
    except (OSError, pa.ArrowException):
        return pd.DataFrame(columns=list(columns))


def remember(path: Path, table: pd.DataFrame) -> None:
    with suppress(OSError), replacing(path) as temporary:  # a full disk only costs the next pass its speed
        table.to_parquet(temporary, index=False, write_page_checksum=True)


def _read(root: Path, stale: tuple[str, list[str], str]) -> list[Facts]:
    name, images, stamp = stale
    path = root / name
    try:
        with scans.reading(path.name):
            frames = scans.read_frames(path)
            vendor = scans.vendor_of(path)
            kind = vendor.NAME if vendor else _format(path)
            patient = vendor.read_header(path).patient if vendor else ""
            with path.open("rb") as file:
                whole = len(frames) == 1 and not vendor
                file_digest = hashlib.file_digest(file, "sha256").hexdigest()[:32] if whole else ""
    except scans.UnreadableFile as error:
        return [Facts(image, stamp, error.reason) for image in images]

    def facts(image: str) -> Facts:
        try:
            scan = scans.pick(frames, scans.split_frame(image)[1])
        except Unreadable as error:
            return Facts(image, stamp, str(error))
        digest = scans.digest(scan)
        return Facts(
            image,
            stamp,
            digest=digest,
            file_digest=file_digest or digest,
            height=scan.shape[0],
            width=scan.shape[1],
            format=kind,
            header_patient=patient,
            signature=signature(scan),
            blank=bool(scan.min() == scan.max()),
        )

    return list(map(facts, images))


def _format(path: Path) -> str:
    with open_image(path) as image:
        return f"{image.format} {_MODES.get(image.mode, image.mode)}"
