import unicodedata

import pytest

from hctnet_ray.errors import InputError

TREE = ["CNV/p1/a.png", "CNV/p1/b.JPG", "CNV/p2/a.png", "NORMAL/p3/a.png"]
FOUND = [("p1", "CNV"), ("p1", "CNV"), ("p2", "CNV"), ("p3", "NORMAL")]
OCT2017 = ["test/DME/DME-7-2.jpeg", "train/CNV/CNV-7-1.jpeg", "val/NORMAL/NORMAL-08-1.jpeg"]


@pytest.mark.parametrize(
    "wrapper", ["", "download/Données 2027 /", "train/", "test/images/", "Training Set/"]
)
def test_class_and_patient_folders_are_found_under_any_wrapper(tmp_path, wrapper, lay, find, cells):
    dataset = find(lay(tmp_path, TREE, wrapper))
    assert cells(dataset) == FOUND
    assert dataset.table["image"].tolist() == [wrapper + file for file in TREE]


def test_oct2017_is_pooled_and_its_patient_is_the_bare_number(tmp_path, lay, find, cells):
    dataset = find(lay(tmp_path, OCT2017, "OCT2017 "))
    assert cells(dataset, "patient", "label", "subset") == [
        ("7", "DME", "test"),
        ("7", "CNV", "train"),
        ("08", "NORMAL", "validation"),
    ]


def test_oct2017_names_give_the_class_unless_a_folder_does(tmp_path, lay, find, cells):
    flat = lay(tmp_path / "flat", ["CNV-1-1.jpeg", "DME-2-1 (1).jpeg"], "images")
    assert cells(find(flat)) == [("1", "CNV"), ("2", "DME")]
    sorted_anew = find(lay(tmp_path / "anew", ["AMD/CNV-1-1.jpeg", "NORMAL/NORMAL-2-1.jpeg"]))
    assert cells(sorted_anew) == [("1", "AMD"), ("2", "NORMAL")]
    assert "another class than their folder, which decides: 1" in " ".join(sorted_anew.notes)


def test_a_srinivasan_folder_is_a_patient(tmp_path, lay, find, cells):
    files = [f"{name}/TIFFs/8bitTIFFs/01.tif" for name in ("AMD1", "AMD15", "DME1", "NORMAL1")]
    dataset = find(lay(tmp_path, files, "Publication_Dataset"))
    assert cells(dataset) == [("AMD1", "AMD"), ("AMD15", "AMD"), ("DME1", "DME"), ("NORMAL1", "NORMAL")]


def test_sets_with_longer_names_are_no_classes(tmp_path, lay, find, cells):
    dataset = find(lay(tmp_path, ["test_set/sick/p1/a.png", "training_set/well/p2/a.png"]))
    assert cells(dataset, "patient", "label", "subset") == [("p1", "sick", "test"), ("p2", "well", "train")]


def test_the_x_rays_in_oct2017s_archive_are_no_scans(tmp_path, lay, find, cells):
    lay(tmp_path, ["NORMAL/NORMAL-1-0001.jpeg", "PNEUMONIA/VIRUS-2-0001.jpeg"], "CellData/chest_xray/train")
    dataset = find(lay(tmp_path, OCT2017, "CellData/OCT"))
    assert cells(dataset) == [("7", "DME"), ("7", "CNV"), ("08", "NORMAL")]
    assert "X-rays that come with OCT2017 were left out: 2" in " ".join(dataset.notes)


def test_a_class_has_one_name_however_its_folders_are_spelled(tmp_path, lay, find):
    names = ["train/Œdème", "train/Œdème ", "test/" + unicodedata.normalize("NFD", "œdème"), "test/Sain"]
    dataset = find(lay(tmp_path, [f"{name}/p{n}/a.png" for n, name in enumerate(names)]))
    assert dataset.classes == ("Sain", "Œdème")


def test_sites_above_the_classes_are_no_classes(tmp_path, lay, find, cells):
    lay(lay(tmp_path, TREE[:2], "Bern"), TREE[2:], "Graz/export")
    assert cells(find(tmp_path)) == FOUND


def test_one_class_alone_keeps_its_patients(tmp_path, lay, find, cells):
    assert cells(find(lay(tmp_path, TREE[:3]))) == FOUND[:3]


@pytest.mark.parametrize(
    ("aboves", "classes"),
    [
        (("Bern", "Graz"), ("CNV", "CSR", "NORMAL")),
        (("train/Bern", "test/Graz"), ("CNV", "CSR", "NORMAL")),
        (("train", "holdout"), ("sick", "well")),
        (("fold_1", "fold_2"), ("sick", "well")),
    ],
)
def test_classes_of_any_name_are_found_below_sites_sets_and_folds(
    tmp_path, aboves, classes, lay, find, cells
):
    rows = {
        f"{above}/{label}/p{n}{label}/a.png": (f"p{n}{label}", label)
        for n, above in enumerate(aboves)
        for label in classes
    }
    assert cells(find(lay(tmp_path, rows))) == [rows[file] for file in sorted(rows)]


@pytest.mark.parametrize(
    "mask", ["masks/CNV/p1/a.png", "images/CNV/p1/Masks/a.png", "images/CNV/p1/a_mask.png"]
)
def test_a_mask_among_the_scans_is_no_scan(tmp_path, mask, lay, find, cells):
    dataset = find(lay(lay(tmp_path, TREE, "images"), [mask]))
    assert cells(dataset) == FOUND
    assert "they are masks: 1" in " ".join(dataset.notes)


def test_scans_under_a_wrapper_named_for_segmentation_are_kept(tmp_path, lay, find, cells):
    assert cells(find(lay(tmp_path, TREE, "segmentation"))) == FOUND
    many = [f"Segmentation/CNV/p{n}/a.png" for n in range(10)]
    assert len(find(lay(tmp_path / "many", [*many, "overview.png"]), patient="scan")) == 10


@pytest.mark.parametrize(
    "folders", ["CSR/normal CSR/lesion MH/normal MH/lesion", "A/AMD A/NORMAL B/AMD B/NORMAL C/CSR"]
)
def test_classes_that_may_lie_at_either_level_are_not_guessed(tmp_path, folders, lay, find):
    with pytest.raises(InputError, match="The classes may be folders such as"):
        find(lay(tmp_path, [f"{folder}/p{n}/a.png" for n, folder in enumerate(folders.split())]))
