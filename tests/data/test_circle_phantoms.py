import numpy as np
from PIL import Image

from hctnet_ray.data.circle_phantoms import rnfl_profile, write_circle_phantoms
from hctnet_ray.data.discovery import find_dataset


def test_the_profile_has_a_double_hump_and_the_classes_overlap():
    rng = np.random.default_rng(0)
    healthy, glaucoma = (
        np.array([rnfl_profile(c, 60, rng) for _ in range(200)]) for c in ("healthy", "glaucoma")
    )
    temporal, superior, nasal, inferior = np.roll(healthy.mean(axis=0), 45).reshape(4, 90).mean(axis=1)
    assert min(superior, inferior) > 1.3 * max(temporal, nasal)
    assert 92 < healthy.mean() < 102
    assert 0.03 < (glaucoma.mean(axis=1)[:, None] > healthy.mean(axis=1)).mean() < 0.2


def test_the_table_is_a_synthetic_dataset_whose_masks_lie_on_the_scans(tmp_path):
    dataset = find_dataset(write_circle_phantoms(tmp_path, 2, 2, size=(248, 128)))
    assert dataset.synthetic
    assert dataset.classes == ("glaucoma", "healthy")
    assert (len(dataset), dataset.table["patient"].nunique()) == (8, 4)
    assert {"age", "sex"} <= set(dataset.table)
    scan, mask = (np.asarray(Image.open(tmp_path / dataset.table[name][0])) for name in ("image", "mask"))
    assert np.unique(mask).tolist() == [0, 80, 160, 255]
    assert scan[mask == 0].mean() > 1.3 * scan[mask == 80].mean()


def test_a_seed_gives_the_same_scans(tmp_path):
    def first(name, seed):
        write_circle_phantoms(tmp_path / name, 1, 1, size=(64, 64), seed=seed)
        return (tmp_path / name / "images/phantom0000-0.png").read_bytes()

    assert first("a", 1) == first("b", 1) != first("c", 2)
