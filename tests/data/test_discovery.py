import os

import pytest
from PIL import Image

from hctnet_ray.data import folders
from hctnet_ray.data.dataset import SYNTHETIC_MARK
from hctnet_ray.errors import InputError

TREE = ["CNV/p1/a.png", "CNV/p1/b.JPG", "CNV/p2/a.png", "NORMAL/p3/a.png"]
OCT2017 = ["test/DME/DME-7-2.jpeg", "train/CNV/CNV-7-1.jpeg", "val/NORMAL/NORMAL-08-1.jpeg"]


def volume(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    pages = [Image.new("L", (32, 32), page) for page in range(frames)]
    pages[0].save(path, save_all=True, append_images=pages[1:])


def test_a_scan_in_another_format_is_not_taken_for_a_broken_table(tmp_path, find):
    (tmp_path / "eye.e2e").write_bytes(b"CMDb\xff\xfe\x80")
    with pytest.raises(InputError, match=r"eye\.e2e is neither a scan \(.*\.vol.*nor a table"):
        find(tmp_path / "eye.e2e")


def test_a_volume_has_a_row_for_each_frame_and_a_broken_one_stays(tmp_path, lay, find, cells):
    volume(tmp_path / "CNV/v.tif", 12)
    dataset = find(lay(tmp_path, ["DME/broken.tif"]), patient="scan")
    assert cells(dataset, "image", "patient", "volume") == [
        *((f"CNV/v.tif#{frame}", "CNV/v.tif", "CNV/v.tif") for frame in range(12)),
        ("DME/broken.tif",) * 3,
    ]


def test_a_table_may_name_a_volume_or_its_frames(tmp_path, table, find, cells):
    volume(tmp_path / "v.tif", 2)
    volume(tmp_path / "w.tif", 3)
    path = table(tmp_path, "image,patient,label\nw.tif#02,2,b\nv.tif,1,a\nw.tif#0,2,a\n")
    assert cells(find(path), "image", "label") == [
        ("v.tif#0", "a"),
        ("v.tif#1", "a"),
        ("w.tif#0", "a"),
        ("w.tif#2", "b"),
    ]


def test_classes_can_be_merged_and_a_misspelt_one_is_refused(tmp_path, lay, find, cells):
    lay(tmp_path, OCT2017)
    assert find(tmp_path, label_map={"cnv": "AMD", "DME": "AMD"}).classes == ("AMD", "NORMAL")
    assert cells(find(tmp_path, label_map={"CNV": "DME", "DME": "CNV"}))[:2] == [("7", "CNV"), ("7", "DME")]
    with pytest.raises(InputError, match="renames 'CVN'"):
        find(tmp_path, label_map={"CVN": "AMD"})


def test_unlabelled_scans_need_no_class_or_patient(tmp_path, lay, table, find, cells):
    lay(tmp_path, ["new/a.png", "b.png"])
    assert cells(find(tmp_path, labelled=False)) == [("", ""), ("", "")]
    assert cells(find(tmp_path / "b.png", labelled=False), "image") == [("b.png",)]
    assert cells(find(table(tmp_path, "path\nnew/a.png\n"), labelled=False), "image") == [("new/a.png",)]
    with pytest.raises(InputError, match="no label for 1 of 1"):
        find(tmp_path / "new")


def test_generated_scans_are_synthetic_by_any_path(tmp_path, lay, table, find):
    root = lay(tmp_path / "made", TREE)
    path = table(tmp_path, "image,patient,label\nmade/CNV/p1/a.png,1,a\n")
    sources = [root, tmp_path, path, root / "CNV", root / TREE[0]]
    assert not any(find(source, labelled=False).synthetic for source in sources)
    (root / SYNTHETIC_MARK).touch()
    assert all(find(source, labelled=False).synthetic for source in sources)


def test_a_source_without_usable_scans_is_refused(tmp_path, monkeypatch, lay, find):
    with pytest.raises(InputError, match="does not exist"):
        find(tmp_path / "gone")
    with pytest.raises(InputError, match=r"has no scans.*\.zip 1"):
        find(lay(tmp_path, ["scans.zip"]))
    with pytest.raises(InputError, match="Unpack it"):
        find(tmp_path / "scans.zip")
    (tmp_path / os.fsdecode(b"caf\xe9.png")).touch()
    with pytest.raises(InputError, match="is not UTF-8"):
        find(tmp_path)
    monkeypatch.setattr(folders, "MAX_FILES", 1)
    with pytest.raises(InputError, match="past the limit of 1 files"):
        find(tmp_path)


def test_the_real_sample_has_its_known_patients(real_data, find):
    scans = find(real_data / "kermany").table
    assert scans["label"].value_counts().to_dict() == {"CNV": 560, "DME": 271, "DRUSEN": 243, "NORMAL": 650}
    classes = scans.groupby("patient")["label"].nunique()
    assert (len(classes), (classes > 1).sum()) == (1007, 52)
