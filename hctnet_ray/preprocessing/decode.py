"""An image file, or an array, as upright 8-bit grey."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import II, OPEN_INFO, TiffImageFile

FORMATS = ("JPEG", "PNG", "TIFF", "BMP")
MAX_PIXELS = 2**25
MAX_FRAMES = 4096
MAX_FILE_PIXELS = 2**30
_OVERSHOOT = 1.5  # filtering takes floats a little past white
_FEWEST_LEVELS = 16

OPEN_INFO.setdefault((II, 1, (3,), 1, (64,), ()), ("F", "F;64F"))  # a TIFF of numpy's usual floats


class Unreadable(ValueError):
    """Why a file gives no scan, in words that follow its name."""


def decode(source: str | PathLike[str] | np.ndarray) -> np.ndarray:
    """The one scan in a JPEG, PNG, TIFF or BMP file, or in an array, as (h, w) uint8."""
    if isinstance(source, np.ndarray):
        return to_grey(source)
    scans = decode_pages(source)
    if len(scans) > 1:
        raise Unreadable(f"holds {len(scans)} scans; choose one from decode_pages")
    return scans[0]


def decode_pages(path: str | PathLike[str]) -> list[np.ndarray]:
    """Every scan in a file."""
    with open_image(path) as image:
        scans = to_levels([_page(image, page, path) for page in pages(image)])
        # Pillow inverts a white-is-zero TIFF only up to 8 bits.
        deep_tiff = image.format == "TIFF" and image.mode.startswith("I;16")
        if deep_tiff and image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0:
            return [255 - scan for scan in scans]
        return scans


@contextmanager
def open_image(path: str | PathLike[str]) -> Iterator[Image.Image]:
    """Read the header only."""
    # Given a name, Pillow maps the file into memory, and then scrambles a TIFF that lies on its side.
    with Path(path).open("rb") as file:
        try:
            yield Image.open(file, formats=FORMATS)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            raise Unreadable(f"has more than the limit of {MAX_PIXELS:,} pixels a scan; shrink it") from None
        except UnidentifiedImageError:
            raise Unreadable(
                "is not a whole JPEG, PNG, TIFF or BMP image, or is a rare kind of TIFF; "
                "copy it again, or export it as 8- or 16-bit grey"
            ) from None


def pages(image: Image.Image) -> list[int]:
    """The pages that are scans. Only TIFF has several: a JPEG's further pictures are previews."""
    if not isinstance(image, TiffImageFile):
        check_limits(1, image.height, image.width)
        return [0]
    found = []
    for page in range(MAX_FRAMES + 1):
        try:
            image.seek(page)
        except EOFError:
            if image.tag_v2.next:  # Pillow takes a page list that was cut off for a whole one
                raise Unreadable("is truncated; export or copy it again") from None
            break
        if page == 0 or not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1:  # not a thumbnail
            found.append(page)
        check_limits(page + 1, image.height, image.width)
    if len(found) == 1 and _hides_pages(image):
        raise Unreadable("is an ImageJ stack that lists only its first page; save it as an image sequence")
    return found


def check_limits(frames: int, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Unreadable(f"is {width}×{height}, past the limit of {MAX_PIXELS:,} pixels a scan; shrink it")
    if frames > MAX_FRAMES:
        raise Unreadable(f"has more than the limit of {MAX_FRAMES:,} frames a file; split it")
    if frames * height * width > MAX_FILE_PIXELS:
        raise Unreadable(f"has more than the limit of {MAX_FILE_PIXELS:,} pixels a file; split it")


def to_grey(values: np.ndarray) -> np.ndarray:
    """An (h, w) or (h, w, channels) array of any depth as (h, w) uint8."""
    return to_levels([values])[0]


def to_levels(frames: Sequence[np.ndarray], bits: int | None = None) -> list[np.ndarray]:
    """The frames of one file as (h, w) uint8, on one scale.

    Scanners put 10, 12 or 14 bits into 16-bit files, so unless `bits` is given, the depth is the least even
    one that holds the brightest value. Floats up to 1 are shares of white.
    """
    for frame in frames:
        if not (frame.size and (frame.ndim == 2 or (frame.ndim == 3 and frame.shape[2] <= 4))):
            raise Unreadable(f"has the shape {frame.shape}; give one scan as (height, width[, channels])")
    frames = [frame[..., : 3 if frame.shape[2] > 2 else 1] if frame.ndim == 3 else frame for frame in frames]
    if any(frame.dtype != np.uint8 for frame in frames):
        frames = [np.nan_to_num(frame, posinf=0, neginf=0, copy=frame.dtype.kind == "f") for frame in frames]
        black = min(0, *(float(frame.min()) for frame in frames))
        span = max(float(frame.max()) for frame in frames) - black
        if frames[0].dtype.kind in "fb" and span <= 255 * _OVERSHOOT:
            gain, half = (255.0 if span <= _OVERSHOOT else 1.0), 0.5
            # Standardised values would keep only a few grey levels. Whole numbers are a mask's.
            if 0 < span * gain < _FEWEST_LEVELS and any((frame % 1).any() for frame in frames):
                raise Unreadable(
                    f"holds floats from {black:.3g} to {black + span:.3g}; scale them from 0 to 1 or to 255"
                )
        else:
            depth = bits or (int(span).bit_length() + 1) // 2 * 2
            gain, half = 2.0 ** min(0, 8 - depth), 0.0
        frames = [np.minimum((frame - black) * gain + half, 255).astype(np.uint8) for frame in frames]
    return [_luma(frame) for frame in frames]


def _luma(frame: np.ndarray) -> np.ndarray:
    if frame.ndim == 3 and frame.shape[2] == 3:
        return np.asarray(Image.fromarray(frame).convert("L"))
    return np.ascontiguousarray(frame.reshape(frame.shape[:2]))


def _page(image: Image.Image, page: int, path: str | PathLike[str]) -> np.ndarray:
    image.seek(page)
    if _is_misread(image):
        raise Unreadable("is a rare kind of TIFF; export it as 8- or 16-bit grey")
    if _is_deep_colour(image):  # Pillow would keep each value's high byte, and lose 10- and 12-bit contrast
        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
        _, found = cv2.imdecodemulti(np.fromfile(path, np.uint8), flags, range=(page, page + 1))
        return found[0][..., ::-1]
    image.load()  # turns a TIFF's page upright
    if image.format != "TIFF":
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode in ("L", "I", "F") or image.mode.startswith("I;16"):
        return np.asarray(image)
    image.info.pop("transparency", None)
    return np.asarray(image.convert("L"))


def _hides_pages(image: TiffImageFile) -> bool:
    """A slice cut from a stack may keep its description, but not its length."""
    stated = re.match(r"ImageJ=.*\nimages=(\d+)", str(image.tag_v2.get(ExifTags.Base.ImageDescription)))
    stored = sum(image.tag_v2.get(ExifTags.Base.StripByteCounts, ()))
    assert image.fp is not None
    return bool(stated and stored < int(stated[1]) * stored <= os.fstat(image.fp.fileno()).st_size)


def _is_misread(image: Image.Image) -> bool:
    """Whether this page of a TIFF would decode without an error, but to noise."""
    if not isinstance(image, TiffImageFile):
        return False
    tags, tag = image.tag_v2, ExifTags.Base
    if image.mode in ("I", "F") and tags.prefix != II and tags.get(tag.Compression, 1) != 1:
        return True  # the bytes are swapped twice
    if _is_deep_colour(image):
        return tags.get(tag.PlanarConfiguration) == 2
    signed = tags.get(tag.SampleFormat) == (2,)  # Pillow takes 8 bits for unsigned, and 32 for signed
    return (image.mode == "L" and signed) or (
        image.mode == "I" and not signed and np.asarray(image).min() < 0
    )


def _is_deep_colour(image: Image.Image) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return bool(np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) == 16)
    return image.format == "PNG" and ";16" in str(image.tile[0].args)  # type: ignore[attr-defined]
