import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from hctnet_ray.preprocessing.decode import MAX_FRAMES, Unreadable, decode, decode_pages

SCAN = np.random.default_rng(0).integers(0, 256, (24, 40), np.uint8)
# What a file with each EXIF orientation holds, if the upright picture is `a`.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).T,
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("name", ["a.png", "a.PNG", "a.tif", "a.TIFF", "a.Bmp"])
@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA"])
def test_every_format_and_colour_mode_gives_the_same_grey(tmp_path, name, mode):
    image = Image.fromarray(SCAN).convert(mode)
    if mode == "P":  # indices that are not the grey levels
        image = Image.fromarray(255 - SCAN).convert("P")
        image.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
    image.save(tmp_path / name)
    assert np.array_equal(decode(tmp_path / name), SCAN)


def test_the_content_decides_the_format_not_the_suffix(tmp_path):
    Image.fromarray(SCAN).save(tmp_path / "a.jpg", "PNG")
    assert np.array_equal(decode(tmp_path / "a.jpg"), SCAN)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_16_bit_files_keep_their_contrast(tmp_path, name, bits, channels):
    deep = np.rint(SCAN / 255 * (2**bits - 1)).astype(np.uint16)
    cv2.imwrite(tmp_path / name, np.dstack([deep, deep, deep, np.full_like(deep, 65535)][:channels]))
    assert np.array_equal(decode(tmp_path / name), SCAN)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (SCAN.astype(np.uint16) << 4, {"byteorder": ">"}),
        (SCAN.astype(np.int16) - 128 << 8, {}),
        (SCAN / np.float32(255), {}),
        (SCAN.astype(np.float32), {}),
        (SCAN / 255, {}),
        (SCAN / 255, {"compression": "zlib"}),
        (255 - SCAN, {"photometric": "miniswhite"}),
        (65535 - SCAN.astype(np.uint16) * 257, {"photometric": "miniswhite"}),
    ],
    ids=[
        "big-endian",
        "signed",
        "shares",
        "float levels",
        "doubles",
        "packed doubles",
        "white is zero",
        "16-bit white is zero",
    ],
)
def test_every_kind_of_tiff_sample_gives_the_same_grey(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert np.array_equal(decode(tmp_path / "a.tif"), SCAN)


@pytest.mark.parametrize(
    "array", [SCAN, SCAN[..., None], np.dstack([SCAN] * 3), SCAN / 255, SCAN.astype(int)]
)
def test_arrays_are_read_as_files_are(array):
    assert np.array_equal(decode(array), SCAN)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (SCAN / np.float32(255), {"byteorder": ">", "compression": "zlib"}),
        (SCAN.astype(np.int16), {"byteorder": ">", "compression": "zlib"}),
        (np.stack([SCAN.astype(np.uint16) << 4] * 3), {"photometric": "rgb", "planarconfig": "separate"}),
        (SCAN.astype(np.uint32) << 24, {}),
        (SCAN.view(np.int8), {}),
    ],
)
def test_a_tiff_that_would_decode_to_noise_is_refused(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    with pytest.raises(Unreadable, match="rare kind of TIFF"):
        decode(tmp_path / "a.tif")


@pytest.mark.parametrize("values", [SCAN / 127.5 - 1, (SCAN - SCAN.mean()) / SCAN.std(), SCAN / 1e5])
def test_floats_that_would_lose_their_contrast_are_refused_but_a_masks_are_not(values):
    with pytest.raises(Unreadable, match="scale them from 0 to 1"):
        decode(values)
    assert np.array_equal(decode((SCAN % 4).astype(np.float32)), SCAN % 4)


def test_an_imagej_stack_is_read_whole_or_refused(tmp_path):
    stack, path = np.stack([SCAN, SCAN // 2]), tmp_path / "a.tif"
    tifffile.imwrite(path, stack, imagej=True, byteorder=">")
    assert np.array_equal(decode_pages(path), stack)
    tifffile.imwrite(path, SCAN, description="ImageJ=1.54f\nimages=49\n", metadata=None)
    assert np.array_equal(decode(path), SCAN)
    tifffile.imwrite(path, stack, imagej=True, truncate=True)
    with pytest.raises(Unreadable, match="only its first page"):
        decode_pages(path)


def test_a_stack_of_scans_is_not_taken_for_a_colour_image():
    with pytest.raises(Unreadable, match="shape"):
        decode(np.stack([SCAN] * 3))


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_orientation_is_applied_once(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    options = {"quality": 100} if name == "a.jpg" else {}
    Image.fromarray(STORED[orientation](SCAN)).save(tmp_path / name, exif=exif, **options)
    assert np.abs(decode(tmp_path / name).astype(int) - SCAN).max() <= (2 if name == "a.jpg" else 0)


def test_16_bit_colour_is_turned_upright_too(tmp_path):
    deep = np.dstack([STORED[6](SCAN).astype(np.uint16) << 4] * 3)
    tifffile.imwrite(tmp_path / "a.tif", deep, photometric="rgb", extratags=[(274, "H", 1, 6)])
    assert np.array_equal(decode(tmp_path / "a.tif"), SCAN)


def test_a_volume_has_one_scale_so_a_dim_page_stays_dim(tmp_path):
    volume = np.stack([SCAN, SCAN // 8])
    tifffile.imwrite(tmp_path / "a.tif", volume.astype(np.uint16) << 4, photometric="minisblack")
    assert np.array_equal(decode_pages(tmp_path / "a.tif"), volume)
    with pytest.raises(Unreadable, match="holds 2 scans"):
        decode(tmp_path / "a.tif")


def test_a_thumbnail_is_not_a_scan(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(SCAN)
        tiff.write(SCAN[::4, ::4], subfiletype=1)
    assert np.array_equal(decode(tmp_path / "a.tif"), SCAN)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [6000, 12_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    Image.fromarray(SCAN).save(tmp_path / "a.png")
    png = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    (tmp_path / "a.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(Unreadable, match="limit of 33,554,432 pixels"):
        decode(tmp_path / "a.png")


def test_too_many_pages_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((MAX_FRAMES + 1, 8, 8), np.uint8))
    with pytest.raises(Unreadable, match="limit of 4,096 frames"):
        decode_pages(tmp_path / "a.tif")
