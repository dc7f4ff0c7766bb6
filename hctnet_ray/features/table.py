"""The descriptors of every scan, computed once, in parallel, and kept in the cache."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache as remembered
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import ArrowException

from hctnet_ray import preprocessing
from hctnet_ray.config.features import FeatureSettings
from hctnet_ray.data.cache import cache_section
from hctnet_ray.data.cores import on_all_cores
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.noise import Noise
from hctnet_ray.data.scans import digest, read_scan, reading, split_frame
from hctnet_ray.errors import InputError
from hctnet_ray.features.demographics import describe_demographics
from hctnet_ray.features.segmentation import ScanFiles, segment
from hctnet_ray.features.texture import describe_texture
from hctnet_ray.features.thickness import PREFIX, describe_thickness
from hctnet_ray.files import fingerprint, replacing

FORMAT = 1  # raise it when a descriptor changes
TRACES = 3  # describing a scan takes as long as finding this many retinas

_NOTES = {
    "unsegmented": "RNFL thickness was left out for {}, for want of a mask or the vendor's boundaries.",
    "px": "RNFL thickness is in pixels for {}, since no pixel size is known. Set features.pixel_um for µm.",
    "gaps": "The RNFL has gaps in {}. Their thickness comes from the columns that were traced.",
    "untraced": "RNFL thickness is missing for {}, in which less than a quarter of the layer was traced.",
    "located": "The retina was located automatically in {}, for want of a segmentation.",
    "whole": "No retina was found in {}. Their texture is that of the whole scan.",
    "textureless": "Some texture features are missing for {}, whose retina is too thin or even.",
}


@dataclass(frozen=True)
class FeatureTable:
    frame: pd.DataFrame  # a row for each of the dataset's; floats, NaN where missing
    notes: tuple[str, ...]
    key: str
    path: Path | None  # of the Parquet file; None without a cache

    @property
    def thickness_columns(self) -> list[str]:
        return [name for name in self.frame if name.startswith(PREFIX)]


def feature_table(
    dataset: Dataset,
    settings: FeatureSettings,
    cache: Path | None,
    *,
    noise: Noise | None = None,
    progress: Callable[[int], None] | None = None,
) -> FeatureTable:
    """Describe each scan. `progress` gets the number of scans finished since its last call.

    The dataset needs only the column `image`.
    """
    if cache is None:
        frame = _compute(dataset, settings, noise, progress)
        return _finished(frame, fingerprint(FORMAT, frame.to_dict("list")), None)
    path = feature_path(dataset, settings, cache, noise=noise)
    try:
        frame = pd.read_parquet(path, page_checksum_verification=True)
    except (OSError, ArrowException):  # not made yet, or damaged
        frame = _compute(dataset, settings, noise, progress)
        with replacing(path) as temporary:
            frame.to_parquet(temporary, write_page_checksum=True)
    return _finished(frame, path.stem, path)


def feature_path(
    dataset: Dataset, settings: FeatureSettings, cache: Path, *, noise: Noise | None = None
) -> Path:
    """Where `feature_table` keeps its result. The name follows the scans, masks, ages and sexes."""
    key = fingerprint(
        (FORMAT, preprocessing.REVISION),
        settings.model_dump(mode="json"),
        _contents(dataset),
        _people(dataset, settings).to_dict("list"),
        noise and (noise.sigma, noise.seed),
    )
    return cache_section(cache, "features") / f"{key}.parquet"


def _scans(dataset: Dataset) -> list[ScanFiles]:
    paths = dataset.table.reindex(columns=["image", "mask", "retina_mask"]).astype(object).fillna("")
    return [ScanFiles(*row) for row in paths.itertuples(index=False)]


def _people(dataset: Dataset, settings: FeatureSettings) -> pd.DataFrame:
    return describe_demographics(dataset.table if settings.demographics else dataset.table[["image"]])


def _finished(frame: pd.DataFrame, key: str, path: Path | None) -> FeatureTable:
    notes, frame.attrs = tuple(frame.attrs["notes"]), {}
    return FeatureTable(frame, notes, key, path)


def _compute(
    dataset: Dataset,
    settings: FeatureSettings,
    noise: Noise | None,
    progress: Callable[[int], None] | None,
) -> pd.DataFrame:
    scans, people = _scans(dataset), _people(dataset, settings)
    describe = partial(_describe, dataset.root, settings=settings, noise=noise)
    described = on_all_cores(describe, scans, traced=TRACES * len(scans))
    rows, counts, units = [], Counter[str](), dict[str, str]()
    for files, (values, remarks) in zip(scans, described, strict=True):
        rows.append(values)
        counts.update(remarks)
        units |= dict.fromkeys(remarks & {"um", "px"}, files.image)
        if len(units) > 1:
            raise InputError(
                f"RNFL thickness would be in µm for {units['um']} but in pixels for {units['px']}. "
                "Set features.pixel_um to the depth of a pixel in the scans that do not state it."
            )
        if progress:
            progress(1)
    frame = pd.DataFrame(rows, columns=[*max(rows, key=len)], dtype=float)
    notes = [text.format(f"{counts[k]} of {len(scans)} scans") for k, text in _NOTES.items() if counts[k]]
    for name, values in people.items():
        frame[name] = values.to_numpy()
        if missing := values.isna().sum():
            notes.append(f"{name} is missing for {missing} of {len(scans)} scans.")
    frame.attrs = {"format": FORMAT, "notes": notes}
    return frame


def _describe(
    root: Path, files: ScanFiles, settings: FeatureSettings, noise: Noise | None
) -> tuple[dict[str, float], set[str]]:
    """One scan's descriptors, and what there is to say about them."""
    scan = read_scan(root, files.image)
    if noise:
        scan = noise.add(scan, digest(scan))
    layers = segment(root, files, scan, settings)
    texture = describe_texture(scan, layers.retina, settings.lbp_points, settings.lbp_radii)
    remarks: set[str] = {layers.source}
    if np.isnan(list(texture.values())).any():
        remarks.add("textureless")
    if layers.rnfl is None:
        return texture, {*remarks, "unsegmented"}

    unit, edges = (
        ("um", settings.thickness_edges_um) if layers.pixel_um else ("px", settings.thickness_edges_px)
    )
    thickness = describe_thickness(layers.rnfl * (layers.pixel_um or 1), edges, unit)
    if np.isnan(layers.rnfl).any():
        remarks.add("untraced" if np.isnan(list(thickness.values())).all() else "gaps")
    return thickness | texture, {*remarks, unit}


def _contents(dataset: Dataset) -> list[tuple[str, ...]]:
    """What each row is computed from, whatever the files are called."""

    @remembered
    def file_hash(name: str) -> str:
        with reading(name), (dataset.root / name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def content(image: str) -> str:
        name, frame = split_frame(image)
        return f"{file_hash(name)}#{frame}" if name else ""

    scans = _scans(dataset)
    digests = dataset.table.get("digest", (digest(read_scan(dataset.root, files.image)) for files in scans))
    rows = []
    for files, pixels in zip(scans, digests, strict=True):
        boundaries = files.image if split_frame(files.image)[0].lower().endswith(".vol") else ""
        rows.append((pixels, *map(content, (boundaries, files.mask, files.retina_mask))))
    return rows
