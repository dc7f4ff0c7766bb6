"""Where the RNFL and the retina lie: from masks, else from the vendor's boundaries, else as located."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from hctnet_ray.config.features import FeatureSettings
from hctnet_ray.data.scans import pick, reading, split_frame
from hctnet_ray.data.vendor import read_boundaries
from hctnet_ray.errors import InputError
from hctnet_ray.preprocessing.decode import open_image, pages
from hctnet_ray.preprocessing.retina import locate

MOST_MASK_VALUES = 32
MOST_RNFL = 0.25  # of a mask's area; a healthy RNFL takes about 5%


@dataclass(frozen=True)
class ScanFiles:
    """Paths relative to a dataset's root."""

    image: str
    mask: str = ""
    retina_mask: str = ""


@dataclass(frozen=True)
class Segmentation:
    retina: np.ndarray  # (height, width) bool
    source: Literal["given", "located", "whole"]  # of `retina`
    rnfl: np.ndarray | None  # each column's thickness in pixels, NaN in gaps; None if it was not segmented
    pixel_um: float | None


def segment(root: Path, files: ScanFiles, scan: np.ndarray, settings: FeatureSettings) -> Segmentation:
    retina, rnfl, pixel_um = np.zeros(scan.shape, bool), None, settings.pixel_um
    if vendor := read_boundaries(root, files.image):
        if not np.isnan(vendor.ilm).all():
            retina, rnfl = _between(vendor.ilm, vendor.bm, len(scan)), vendor.rnfl - vendor.ilm
        pixel_um = vendor.pixel_um if vendor.pixel_um > 0 else pixel_um
    if files.mask:
        rnfl, layers = _layers(_read_mask(root, files.mask, scan.shape), files.mask, settings)
        retina = layers if layers.any() else retina
    if files.retina_mask:
        marked = _marked(_read_mask(root, files.retina_mask, scan.shape), files.retina_mask, settings)
        retina = marked if marked.any() else retina
    if rnfl is not None:
        rnfl = np.where(rnfl > 0, rnfl, np.nan)  # a layer that is absent from a column was not traced there

    if retina.any():
        return Segmentation(retina, "given", rnfl, pixel_um)
    if found := locate(scan):
        return Segmentation(_between(found.top, found.bottom, len(scan)), "located", rnfl, pixel_um)
    return Segmentation(np.ones(scan.shape, bool), "whole", rnfl, pixel_um)


def _between(top: np.ndarray, bottom: np.ndarray, height: int) -> np.ndarray:
    """The rows from `top` to just above `bottom`; none in a column where either is NaN."""
    rows = np.arange(height, dtype=np.float32)[:, None]
    return (rows >= top.astype(np.float32)) & (rows < bottom.astype(np.float32))


def _layers(mask: np.ndarray, name: str, settings: FeatureSettings) -> tuple[np.ndarray, np.ndarray]:
    """The RNFL's thickness and the retina. The retina is empty if the mask marks nothing but the RNFL."""
    rnfl = _equals_any(mask, settings.rnfl_values)
    share = np.count_nonzero(rnfl) / rnfl.size
    if share > MOST_RNFL or (not share and np.ptp(mask)):
        raise InputError(
            f"features.rnfl_values is {list(settings.rnfl_values)}, which marks {share:.0%} of the mask "
            f"{name} as RNFL. Set it to the RNFL's value; the mask holds {np.unique(mask).tolist()}."
        )
    if 0 in settings.rnfl_values:  # black that runs in from the top or the bottom is padding
        for rows in filter(lambda rows: rows[0].any(), (rnfl, rnfl[::-1])):
            rows &= ~np.logical_and.accumulate(rows)
    others = _equals_any(mask, settings.retina_values) & ~rnfl
    choroid = _equals_any(mask, settings.choroid_values) & ~rnfl & ~others
    tissue = rnfl | others
    if choroid.any():
        bottom = _first_row(choroid)
    elif others.any():
        bottom = len(mask) - _first_row(tissue[::-1])
    else:
        bottom = np.full(mask.shape[1], np.nan)
    return rnfl.sum(axis=0, dtype=np.uint16).astype(float), _between(_first_row(tissue), bottom, len(mask))


def _marked(mask: np.ndarray, name: str, settings: FeatureSettings) -> np.ndarray:
    values = settings.retina_mask_values
    retina = _equals_any(mask, values) if values else mask != 0
    background = retina[0].mean() > 0.5 and retina[-1].mean() > 0.5
    if (background or not retina.any()) and np.ptp(mask):
        raise InputError(
            f"The retina in the mask {name} would be {'its background' if background else 'empty'}. Set "
            f"features.retina_mask_values to the retina's values; the mask holds {np.unique(mask).tolist()}."
        )
    return retina


def _equals_any(mask: np.ndarray, values: tuple[int, ...]) -> np.ndarray:
    marked = np.zeros(mask.shape, bool)
    for value in values:  # far quicker than np.isin for a few values
        marked |= mask == value
    return marked


def _first_row(marked: np.ndarray) -> np.ndarray:
    return np.where(marked.any(axis=0), marked.argmax(axis=0), np.nan)


def _read_mask(root: Path, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A mask's values: grey levels as stored, the indices of a coloured palette, or a colour's luminance."""
    file, frame = split_frame(name)
    with reading(file), open_image(root / file) as image:
        image.seek(pick(pages(image), frame))  # type: ignore[arg-type]  # it picks from any list
        coloured = image.mode == "P" and np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()
        mask = np.asarray(image if coloured or image.mode[0] in "IF" else image.convert("L"))
    if mask.shape != shape:
        raise InputError(
            f"The mask {name} is {mask.shape[1]}×{mask.shape[0]}, but its scan is {shape[1]}×{shape[0]}. "
            "Save masks at the size of their scans."
        )
    # Every value starts a run somewhere in its column, and there are few runs.
    if (count := len(np.union1d(mask[0], mask[1:][mask[1:] != mask[:-1]]))) > MOST_MASK_VALUES:
        raise InputError(
            f"The mask {name} holds {count} different values, as after JPEG compression or smooth resizing. "
            "Save it as PNG with one value for each layer."
        )
    return mask
