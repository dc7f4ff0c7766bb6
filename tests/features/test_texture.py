import cv2
import numpy as np
import pytest
from scipy.linalg import cholesky, toeplitz
from skimage.feature import local_binary_pattern

from hctnet_ray.features.texture import ANGLES, describe_texture, glcm, hurst, lbpv


def fractional_noise(exponent, lines, length, rng):
    """Independent rows of exact fractional Gaussian noise, as grey levels."""
    lag, power = np.arange(length), 2 * exponent
    covariance = (np.abs(lag - 1) ** power - 2 * lag**power + (lag + 1) ** power) / 2
    noise = rng.standard_normal((lines, length)) @ cholesky(toeplitz(covariance))
    return np.clip(np.rint(128 + 25 * noise), 0, 255).astype(np.uint8)


def test_co_occurrence_equals_a_matrix_worked_out_by_hand():
    scan = np.array([[0, 32, 64, 255], [9, 9, 9, 9], [31, 63, 0, 64]], np.uint8)
    values = glcm(scan, np.ones(scan.shape, bool))
    # Straight up, the pairs of levels are (0, 0), (1, 1), (0, 2) and (2, 7).
    expected = {
        "contrast": (4 + 25) / 4,
        "homogeneity": (1 + 1 + 1 / 5 + 1 / 26) / 4,
        "energy": 0.5,
        "entropy": np.log(4),
        "mean": 0.75,
        "std": np.sqrt(11) / 4,
        "correlation": np.corrcoef([0, 1, 0, 2], [0, 1, 2, 7])[0, 1],
    }
    assert {name: values[f"glcm_{name}_up"] for name in expected} == pytest.approx(expected)
    assert values["glcm_contrast_up_right"] == (4 + 36) / 2  # (0, 2) and (1, 7)


@pytest.mark.filterwarnings("ignore:Applying `local_binary_pattern`")
@pytest.mark.parametrize(("points", "radius"), [(8, 1), (8, 4), (16, 2), (24, 3), (12, 1.5), (8, 9)])
def test_lbpv_equals_scikit_images_patterns_weighted_by_its_variance(points, radius):
    scan = cv2.blur(np.random.default_rng(0).integers(0, 256, (90, 120), np.uint8), (2, 2))
    inside = (slice(reach := int(np.ceil(radius)), -reach),) * 2
    patterns, variance = (local_binary_pattern(scan, points, radius, m)[inside] for m in ("uniform", "var"))
    expected = np.bincount(patterns.astype(int).ravel(), np.nan_to_num(variance).ravel(), points + 2)
    found = lbpv(scan, np.ones(scan.shape, bool), points, radius)
    np.testing.assert_allclose(found, expected / expected.sum(), atol=3e-4)


def test_lbpv_is_unchanged_by_a_quarter_turn_or_a_shift_in_brightness():
    scan = np.random.default_rng(0).integers(0, 4, (40, 40), np.uint8)  # many ties
    region = np.ones(scan.shape, bool)
    np.testing.assert_allclose(lbpv(np.rot90(scan) + 250, region, 8, 1), lbpv(scan, region, 8, 1), atol=1e-5)


@pytest.mark.parametrize("exponent", [0.2, 0.5, 0.7, 0.9])
def test_hurst_recovers_the_exponent_of_fractional_noise_along_it_only(exponent):
    scan = fractional_noise(exponent, 256, 256, np.random.default_rng(0))
    region = np.ones(scan.shape, bool)
    assert hurst(scan, region, 0) == pytest.approx(exponent, abs=0.02)
    assert hurst(scan.T.copy(), region, 90) == pytest.approx(exponent, abs=0.02)
    assert hurst(scan, region, 90) == pytest.approx(0.5, abs=0.04)

    rows, columns = np.indices(scan.shape)
    rising = scan[(rows + columns) % 256, columns]
    assert hurst(rising, region, 45) == pytest.approx(exponent, abs=0.02)
    assert hurst(rising[::-1].copy(), region, 45) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("angle", ANGLES)
def test_hurst_is_greatest_along_stripes(angle):
    rows, columns = np.indices((128, 128))
    across = rows * np.cos(np.radians(angle)) + columns * np.sin(np.radians(angle))
    scan = (128 + 100 * np.sin(across / 2)).astype(np.uint8)
    assert max(ANGLES, key=lambda other: hurst(scan, np.ones(scan.shape, bool), other)) == angle


def test_pixels_outside_the_retina_have_no_effect():
    scan, other = np.random.default_rng(0).integers(0, 256, (2, 80, 100), np.uint8)
    rows, columns = np.indices(scan.shape)
    region = (np.abs(rows - 25 - columns / 4) < 18) & (columns != 50)
    values = describe_texture(scan, region, 8, (1, 2.5))
    assert describe_texture(np.where(region, scan, other), region, 8, (1, 2.5)) == pytest.approx(values)


@pytest.mark.parametrize("pixels", [0, 1])
def test_a_region_too_small_gives_missing_values(pixels):
    region = (np.arange(400) < pixels).reshape(20, 20)
    values = describe_texture(np.zeros((20, 20), np.uint8), region, 8, (1,))
    assert len(values) == 14 + 10 + 5
    assert np.isnan(list(values.values())).all()
