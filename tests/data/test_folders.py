import pytest

TREE = ["CNV/p1/a.png", "CNV/p1/b.JPG", "CNV/p2/a.png", "NORMAL/p3/a.png"]
FOUND = [("p1", "CNV"), ("p1", "CNV"), ("p2", "CNV"), ("p3", "NORMAL")]
OCT2017 = ["test/DME/DME-7-2.jpeg", "train/CNV/CNV-7-1.jpeg", "val/NORMAL/NORMAL-08-1.jpeg"]


def test_litter_is_ignored_and_other_files_are_counted(tmp_path, lay, find, cells):
    litter = ["__MACOSX/CNV/a.png", "CNV/p1/._a.png", "CNV/Thumbs.db", "CNV/.ipynb_checkpoints/a.png"]
    dataset = find(lay(tmp_path, [*TREE, *litter, "README.md", "CNV/p1/c.e2e", "figure.png"]))
    assert cells(dataset) == FOUND
    assert "no scan format: 1 (.e2e 1)" in " ".join(dataset.notes)
    assert "outside the class folders: 1" in " ".join(dataset.notes)


def test_links_are_followed_but_not_in_circles(tmp_path, lay, find):
    root = lay(tmp_path / "data", TREE[:3])
    lay(tmp_path / "elsewhere", ["p3/a.png"])
    (root / "NORMAL").symlink_to(tmp_path / "elsewhere")
    (root / "A").symlink_to(root / "CNV")
    (root / "CNV/p1/up").symlink_to(tmp_path)
    (root / "CNV/p1/self").symlink_to("self")
    (root / "CNV/p2/gone.png").symlink_to("nowhere")
    assert find(root).table["image"].tolist() == sorted([*TREE, "CNV/p2/gone.png"])


@pytest.mark.parametrize(
    ("first", "second", "copied"),
    [("", "OCT2017", 3), ("OCT2017 ", "oct2017/OCT2017 ", 3), ("a/b", "a/b/b", 3), ("", "OCT2017", 2)],
)
def test_a_second_copy_is_left_out(tmp_path, first, second, copied, lay, find):
    dataset = find(lay(lay(tmp_path, OCT2017, first), OCT2017[:copied], second))
    assert dataset.table["image"].tolist() == [f"{first}/{file}".lstrip("/") for file in OCT2017]
    assert f"second copy of the data was left out: {copied} files" in " ".join(dataset.notes)


def test_classes_with_the_same_file_names_are_no_copies(tmp_path, lay, find):
    files = [f"{label}/{patient}/1.bmp" for label in ("CNV", "DME") for patient in "12"]
    assert len(find(lay(tmp_path, files))) == 4
    for file in files:
        (tmp_path / file).write_text("alike")
    assert len(find(tmp_path)) == 4


def test_a_folder_that_only_has_the_names_of_a_copy_is_kept(tmp_path, lay, find, cells):
    lay(lay(tmp_path, OCT2017), OCT2017, "OCT2017")
    (tmp_path / OCT2017[1]).write_text(OCT2017[1].upper())
    assert sorted(cells(find(tmp_path), "label")) == [("CNV",)] * 2 + [("DME",)] * 2 + [("NORMAL",)] * 2


def test_read_only_data_is_left_as_it_was(tmp_path, lay, find, cells):
    before = sorted(lay(tmp_path, TREE).rglob("*"))
    tmp_path.chmod(0o555)
    assert cells(find(tmp_path)) == FOUND
    assert sorted(tmp_path.rglob("*")) == before
