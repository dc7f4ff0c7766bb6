import shutil

import pandas as pd
import pytest

from hctnet_ray.config.data import DataSettings
from hctnet_ray.config.features import FeatureSettings
from hctnet_ray.data.circle_phantoms import write_circle_phantoms
from hctnet_ray.errors import InputError
from hctnet_ray.study.features import extract_features


@pytest.fixture
def table(tmp_path):
    return write_circle_phantoms(tmp_path / "circles", 2, 1, size=(248, 96))


def test_the_file_has_a_row_for_each_scan_and_can_be_written_again(table, tmp_path):
    extract_features(table, tmp_path / "out.csv")
    frame = extract_features(table, tmp_path / "out.csv", settings=FeatureSettings(pixel_um=7.744))
    written = pd.read_csv(tmp_path / "out.csv")
    pd.testing.assert_frame_equal(written, frame, check_dtype=False)
    assert list(written)[:3] == ["image", "patient", "label"]
    assert written.shape == (4, 3 + 58)
    assert written["rnfl_mean_um"].between(40, 130).all()
    assert written["age_years"].tolist() == pd.read_csv(table)["age"].tolist()
    assert frame.attrs["notes"] == ["These scans are synthetic."]


def test_it_needs_neither_labels_nor_patients(table, tmp_path):
    frame = extract_features(shutil.copytree(table.parent / "images", tmp_path / "scans"))
    assert len(frame) == 4
    assert "label" not in frame
    assert any("thickness was left out" in note for note in frame.attrs["notes"])


def test_other_files_are_never_overwritten(table):
    before = table.read_bytes()
    with pytest.raises(InputError, match="would be lost"):
        extract_features(table.parent / "images", table)
    assert table.read_bytes() == before


def test_all_unreadable_masks_are_named_at_once(table):
    first, second = pd.read_csv(table)["mask"][:2]
    (table.parent / first).unlink()
    (table.parent / second).write_bytes(b"broken")
    with pytest.raises(
        InputError, match=f"(?s){first}, which does not exist.*{second}, which is not a whole"
    ):
        extract_features(table)
    assert len(extract_features(table, data_settings=DataSettings(skip_unreadable=True))) == 2


def test_an_unreadable_scan_stops_it_unless_it_may_be_skipped(table):
    (table.parent / "images/phantom0001-0.png").write_bytes(b"broken")
    with pytest.raises(InputError, match=r"(?s)skip_unreadable.*phantom0001-0\.png is not"):
        extract_features(table)
    frame = extract_features(table, data_settings=DataSettings(skip_unreadable=True))
    assert frame["patient"].tolist() == ["phantom0000", "phantom0002", "phantom0003"]
    assert any("phantom0001-0.png" in note for note in frame.attrs["notes"])
