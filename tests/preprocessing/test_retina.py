import cv2
import numpy as np
import pytest

from hctnet_ray.data.phantoms import CLASSES, add_speckle, render_layers, simulate
from hctnet_ray.data.scans import read_scan
from hctnet_ray.data.vendor import read_boundaries
from hctnet_ray.preprocessing import prepare, project
from hctnet_ray.preprocessing.resize import resize
from hctnet_ray.preprocessing.retina import locate
from hctnet_ray.preprocessing.wedges import without_wedges

X = np.linspace(-1, 1, 512)
BUMP = np.exp(-((X / 0.25) ** 2))
RPE_ROW = 0.78 * 64


def eye(baseline=330.0, thickness=80.0, lift=0.0):
    """A synthetic 496×512 scan with exactly this shape."""
    baseline = baseline + 0 * X
    rpe = baseline - lift
    boundaries = np.array([rpe - thickness, rpe - 30, rpe - 10, rpe, baseline + 30])
    image = render_layers(boundaries, [0.06, 0.45, 0.2, 0.85, 0.25, 0.06], 496)
    return add_speckle(image, np.random.default_rng(0))


def noisy(scan, sigma=12):
    return np.clip(scan + np.random.default_rng(1).normal(0, sigma, scan.shape), 0, 255).astype(np.uint8)


def crop(scan):
    pixels, found = prepare(scan, 64, 160, "retina")
    assert found
    assert (pixels.shape, pixels.dtype) == ((64, 160), np.uint8)
    return pixels


def surface(pixels):
    return (pixels > 70).argmax(axis=0)


@pytest.mark.parametrize("size", [(96, 128), (192, 320), (496, 1536), (1024, 512)])
@pytest.mark.parametrize("label", CLASSES)
def test_boundaries_match_a_phantoms_at_any_size(label, size):
    truth = simulate(label, np.random.default_rng(0), size)
    found = locate(truth.scan)
    for name in ("top", "bottom", "baseline"):
        assert np.abs(getattr(found, name) - getattr(truth, name)).mean() < 0.01 * size[0]


@pytest.mark.parametrize(
    "baseline",
    [130, 440, 280 + 170 * X, 400 - 220 * X**2, 300 + 40 * np.sin(np.pi * X)],
    ids=["high", "low", "steep", "myopic", "circle"],
)
def test_the_rpe_lands_on_one_row_whatever_the_eyes_curve(baseline):
    assert np.abs(crop(eye(baseline)).argmax(axis=0) - (RPE_ROW - 2)).max() < 4


@pytest.mark.parametrize(("lift", "radius"), [(8, 0.04), (30, 0.1), (100, 0.25)])
def test_drusen_and_detachments_are_not_ironed_out(lift, radius):
    curve = 350 + 30 * X - 40 * X**2
    found = locate(eye(curve, lift=lift * np.exp(-((X / radius) ** 2))))
    assert np.abs(found.baseline - curve).max() < 0.2 * lift + 2
    assert (found.baseline - found.bottom).max() > 0.7 * lift


def test_a_very_swollen_retina_keeps_its_top():
    assert 1 <= surface(crop(eye(400, thickness=80 + 220 * BUMP))).min() <= 5


def test_a_thick_retina_still_looks_thick():
    thin, thick = (RPE_ROW - np.median(surface(crop(eye(thickness=rows)))) for rows in (60, 90))
    assert thick / thin == pytest.approx(1.5, abs=0.1)


@pytest.mark.parametrize(
    "change",
    [noisy, lambda s: noisy(s, 40), lambda s: s // 4, lambda s: s // 2 + 100, lambda s: s * (s > 35)],
    ids=["noise", "heavy noise", "dim", "grey background", "black background"],
)
def test_noise_and_grey_scale_hardly_move_the_retina(change):
    scan = eye(300 + 50 * X)
    before, after = locate(scan), locate(change(scan))
    assert np.abs(before.baseline - after.baseline).mean() < 1
    assert np.abs(before.top - after.top).mean() < 2


@pytest.mark.parametrize("sigma", [0, 12])
def test_wedges_go_and_saturated_tissue_stays(sigma):
    scan = eye()
    scan[320:330] = 255
    wedges = np.zeros_like(scan)
    for corners in (
        [(0, 0), (511, 0), (0, 90)],
        [(200, 495), (511, 495), (511, 420)],
        [(0, 0), (14, 0), (0, 400)],
    ):
        cv2.fillPoly(wedges, [np.array(corners)], 255)
    scan = noisy(np.maximum(scan, wedges), sigma)
    clean = without_wedges(scan)
    assert clean[wedges > 0].mean() < 2
    np.testing.assert_array_equal(clean[100:410, 20:], scan[100:410, 20:])
    assert np.abs(locate(scan).top - 250).mean() < 3


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (64, 64), (496, 512)])
def test_images_without_a_retina_are_used_whole(size):
    rng = np.random.default_rng(0)
    ramp = np.linspace(0, 200, size[0])[:, None] + np.zeros(size)
    blanks = [np.full(size, level) for level in (0, 128, 255)]
    noises = [rng.uniform(0, 255, size), rng.normal(0, 12, size), rng.exponential(30, size)]
    for image in (*blanks, *noises, ramp, ramp[::-1], 200 * (ramp > 100)):
        scan = np.clip(image, 0, 255).astype(np.uint8)
        pixels, found = prepare(scan, 32, 48, "retina")
        assert not found
        np.testing.assert_array_equal(pixels, resize(scan, 32, 48))


def test_no_crop_only_resizes():
    pixels, found = prepare(eye(), 32, 48, "none")
    assert found
    np.testing.assert_array_equal(pixels, resize(eye(), 32, 48))


def test_an_unknown_crop_is_refused():
    with pytest.raises(ValueError, match="'macula'"):
        prepare(eye(), 32, 48, "macula")


@pytest.mark.parametrize("kind", ["none", "retina"])
def test_a_map_is_projected_onto_the_place_that_it_came_from(kind):
    scan = eye(280 + 100 * X) // 2
    scan[284:297, 380:401] = 255
    pixels, _ = prepare(scan, 128, 256, kind)
    drawn = project(pixels > 190, scan, kind)
    assert drawn.shape == scan.shape
    np.testing.assert_allclose(np.argwhere(drawn > 0.5).mean(axis=0), (290, 390), atol=2)


def test_a_real_circle_scan_agrees_with_its_scanner(real_data):
    scan = read_scan(real_data / "circle", "circle-scan.vol")
    vendor = read_boundaries(real_data / "circle", "circle-scan.vol")
    for found in (locate(scan), locate(noisy(scan))):
        assert np.nanmean(np.abs(found.top - vendor.ilm)) < 2
        assert np.nanmean(np.abs(found.baseline - vendor.bm)) < 3


def test_real_scans_are_found_and_noise_hardly_moves_them(real_data):
    scans = [read_scan(path.parent, path.name) for path in sorted(real_data.glob("kermany/*/*.jpeg"))[::20]]
    shifts = [np.abs(locate(scan).baseline - locate(noisy(scan)).baseline).mean() for scan in scans]
    assert np.quantile(shifts, 0.9) < 1
