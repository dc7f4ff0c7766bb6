import numpy as np
import pytest
from PIL import Image

from hctnet_ray.data.dataset import SYNTHETIC_MARK
from hctnet_ray.data.phantoms import CLASSES, draw, render_layers, simulate, write_phantoms
from hctnet_ray.errors import InputError


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("*/*/*.png")}


def test_phantoms_are_marked_and_filed_by_class_and_patient(tmp_path):
    folder = write_phantoms(tmp_path / "new", patients_per_class=2, scans_per_patient=3, size=(64, 96))
    scans = contents(folder)
    assert "synthetic" in (folder / SYNTHETIC_MARK).read_text()
    assert len(set(scans.values())) == 18
    assert {path.parts[0] for path in scans} == set(CLASSES)
    assert len({path.parts[1] for path in scans}) == 6
    with Image.open(folder / next(iter(scans))) as image:
        assert (image.mode, image.size) == ("L", (96, 64))


def test_the_seed_decides_the_scans(tmp_path):
    first, again, other = (
        contents(write_phantoms(tmp_path / name, 1, 1, (64, 96), seed))
        for name, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    assert first == again
    assert not set(first.values()) & set(other.values())


def test_phantoms_never_mix_with_other_files(tmp_path):
    (tmp_path / "real.png").write_bytes(b"scan")
    with pytest.raises(InputError, match="empty or new folder"):
        write_phantoms(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["real.png"]


@pytest.mark.parametrize("label", CLASSES)
def test_only_diseased_scans_have_lesions(label):
    rng = np.random.default_rng(0)
    assert {bool(draw(label, rng)[1].any()) for _ in range(20)} == {label != "NORMAL"}


def test_scans_of_one_patient_resemble_each_other():
    rng = np.random.default_rng(0)

    def distance(*patients):
        a, b = (simulate("DRUSEN", rng, patient=patient) for patient in patients)
        return np.abs((a.baseline - a.top) - (b.baseline - b.top)).mean()

    same, different = zip(*((distance(n, n), distance(n, n + 100)) for n in range(20)), strict=True)
    assert np.mean(same) < 0.6 * np.mean(different)


def test_a_boundary_shares_its_pixel_between_two_layers():
    image = render_layers(np.array([[1.0, 1.5]]), [0.0, 1.0], height=3)
    np.testing.assert_allclose(image, [[0, 0], [0.5, 0], [1, 1]])
