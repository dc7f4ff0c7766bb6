"""Every scan decoded once, into one memory-mapped array that all runs share."""

import math
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock

from hctnet_ray import preprocessing
from hctnet_ray.config.input import InputSettings
from hctnet_ray.data import dali
from hctnet_ray.data.cache import cache_section, hold
from hctnet_ray.data.cores import cores, lots, on_all_cores
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.noise import Noise
from hctnet_ray.data.scans import digest, read_scan, split_frame
from hctnet_ray.errors import InputError
from hctnet_ray.files import checksum, fingerprint, read_json, write_json

FORMAT = 1
_BATCH_PIXELS = 2**23  # decoded at once, for each core


@dataclass(frozen=True)
class Store:
    path: Path
    """A .npy file with a row for each of the dataset's."""
    key: str
    """Names the content and its preprocessing."""
    checksum: int
    uncropped: tuple[int, ...] = ()
    """Rows where no retina was found, so that the whole scan was used."""

    def open(self) -> np.ndarray:
        """The scans as a read-only (n, height, width) uint8 memory map."""
        return np.load(self.path, mmap_mode="r")

    def is_intact(self) -> bool:
        """Whether the file at `path` is, to the last byte, the one that was built."""
        try:
            return checksum(self.path) == self.checksum
        except OSError:
            return False


@dataclass
class _Row:
    image: str
    digest: str
    format: str
    scan: np.ndarray | None = None
    """From DALI, as is `resized`."""
    resized: np.ndarray | None = None

    @property
    def is_ordinary(self) -> bool:
        return self.format in dali.FORMATS and split_frame(self.image)[1] is None


def store_key(
    dataset: Dataset, settings: InputSettings, noise: Noise | None = None, gpu: bool = False
) -> str:
    how = (settings.height, settings.width, settings.crop, noise and (noise.sigma, noise.seed), gpu)
    return fingerprint(FORMAT, preprocessing.REVISION, how, dataset.table["digest"].tolist())


def store_path(
    dataset: Dataset, settings: InputSettings, cache: Path, *, noise: Noise | None = None, gpu: bool = False
) -> Path:
    """Where `build_store` puts it."""
    return cache_section(cache, "stores") / f"{store_key(dataset, settings, noise, gpu)}.npy"


def build_store(
    dataset: Dataset,
    settings: InputSettings,
    cache: Path,
    *,
    noise: Noise | None = None,
    gpu: bool = False,
    progress: Callable[[int], None] | None = None,
) -> Store:
    """An audited dataset's store: from the cache if it is there and whole, else built.

    `progress` is given the number of scans just finished.
    """
    path = store_path(dataset, settings, cache, noise=noise, gpu=gpu)
    shape = (len(dataset), settings.height, settings.width)
    report = progress or (lambda scans: None)
    try:
        with FileLock(path.with_suffix(".lock")):  # a second study waits, and then finds it built
            if store := _stored(path):
                report(len(dataset))
            else:
                store = _write(path, shape, _inputs(dataset, settings, noise, gpu), report)
            hold(path)
            return store
    except OSError as error:
        raise _cannot_write(path, shape, error.strerror or str(error)) from None


def _stored(path: Path) -> Store | None:
    try:
        record = read_json(path.with_suffix(".json"))
        store = Store(path, path.stem, record["checksum"], tuple(record["uncropped"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return store if store.is_intact() else None


def _write(
    path: Path,
    shape: tuple[int, int, int],
    inputs: Iterator[tuple[np.ndarray, bool]],
    report: Callable[[int], None],
) -> Store:
    unfinished = path.with_suffix(".partial")  # one name, so that killed builds do not pile up
    for stale in (path, unfinished):
        stale.unlink(missing_ok=True)
    if (free := shutil.disk_usage(path.parent).free) < math.prod(shape):
        raise _cannot_write(path, shape, f"the disk is full, with {free / 1e6:,.0f} MB free")
    uncropped = []
    try:
        # Plain writes report a full disk, where a memory map would end the process with SIGBUS.
        with unfinished.open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "|u1", "fortran_order": False, "shape": shape}
            )
            for row, (values, found) in enumerate(inputs):
                file.write(values.tobytes())
                if not found:
                    uncropped.append(row)
                report(1)
            file.flush()
            os.fsync(file.fileno())
        store = Store(path, path.stem, checksum(unfinished), tuple(uncropped))
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    write_json(
        path.with_suffix(".json"), {"format": FORMAT, "checksum": store.checksum, "uncropped": uncropped}
    )
    return store


def _inputs(
    dataset: Dataset, settings: InputSettings, noise: Noise | None, gpu: bool
) -> Iterator[tuple[np.ndarray, bool]]:
    size = (settings.height, settings.width) if settings.crop == "none" and not noise else None
    pixels = max(int((dataset.table["height"] * dataset.table["width"]).max()), math.prod(size or ()))
    lot = max(1, min(16, _BATCH_PIXELS // pixels))
    rows, finish = (
        _decoded(dataset, lot * cores(), size, gpu),
        partial(_finish, dataset.root, settings, noise, gpu),
    )
    return on_all_cores(finish, rows, lot, traced=len(dataset) * (settings.crop == "retina"))


def _finish(
    root: Path, settings: InputSettings, noise: Noise | None, gpu: bool, row: _Row
) -> tuple[np.ndarray, bool]:
    scan, resized = row.scan, row.resized
    # The digest proves that DALI saw what `read_scan` sees. A GPU's JPEG decoder rounds differently.
    if scan is None or not ((gpu and row.format.startswith("JPEG")) or digest(scan) == row.digest):
        scan, resized = read_scan(root, row.image), None
        if digest(scan) != row.digest:
            raise InputError(f"{row.image} changed while it was being read. Run the command again.")
    if resized is not None:
        return resized, True
    scan = noise.add(scan, row.digest) if noise else scan
    return preprocessing.prepare(scan, settings.height, settings.width, settings.crop)


def _decoded(dataset: Dataset, batch: int, size: tuple[int, int] | None, gpu: bool) -> Iterator[_Row]:
    """The rows, with their pixels where DALI can read them."""
    if gpu and not dali.installed():
        raise InputError("Decoding on a GPU needs NVIDIA DALI. Install nvidia-dali-cuda120, or use the CPU.")
    decoder = dali.Decoder(batch, size, gpu) if dali.installed() else None
    rows = map(_Row, *(dataset.table[name].tolist() for name in ("image", "digest", "format")))
    for part in lots(rows, batch):
        if decoder and (chosen := [row for row in part if row.is_ordinary]):
            decoded = decoder([dataset.root / row.image for row in chosen])
            for row, (scan, resized) in zip(chosen, decoded or (), strict=False):
                row.scan, row.resized = scan, resized
        yield from part


def _cannot_write(path: Path, shape: tuple[int, ...], cause: str) -> InputError:
    return InputError(
        f"The decoded scans need {math.prod(shape) / 1e6:,.0f} MB in {path.parent}, and cannot be written: "
        f"{cause}. Make room, or set HCTNET_CACHE to another folder, and run the command again."
    )
