import numpy as np
import pytest
from PIL import Image

from hctnet_ray.preprocessing.resize import resize

SCAN = np.random.default_rng(0).integers(0, 256, (99, 150), np.uint8)


@pytest.mark.parametrize("size", [(32, 32), (40, 200), (224, 224)])
def test_it_is_pillows_antialiased_bilinear_away_from_the_edges(size):
    expected = np.asarray(Image.fromarray(SCAN.astype(np.float32)).resize(size[::-1], Image.BILINEAR))
    assert np.abs(resize(SCAN, *size) - expected)[1:-1, 1:-1].max() < 0.52


def test_the_same_size_changes_nothing():
    assert np.array_equal(resize(SCAN, *SCAN.shape), SCAN)


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (500, 3)])
def test_white_stays_white_at_any_shape(shape):
    assert np.array_equal(resize(np.full(shape, 255, np.uint8), 17, 19), np.full((17, 19), 255))
