import os
import unicodedata

import openpyxl
import pytest
from PIL import Image

from hctnet_ray.config.data import DataSettings
from hctnet_ray.data import discovery, folders
from hctnet_ray.data.dataset import SYNTHETIC_MARK
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.data.scans import Header
from hctnet_ray.errors import InputError

TREE = ["CNV/p1/a.png", "CNV/p1/b.JPG", "CNV/p2/a.png", "NORMAL/p3/a.png"]
FOUND = [("p1", "CNV"), ("p1", "CNV"), ("p2", "CNV"), ("p3", "NORMAL")]
OCT2017 = ["test/DME/DME-7-2.jpeg", "train/CNV/CNV-7-1.jpeg", "val/NORMAL/NORMAL-08-1.jpeg"]
FLAT = ["CNV/P1_a.png", "CNV/P1_b.png", "NORMAL/P2_a.png"]


def lay(root, files, under=""):
    """Files that are no images, since discovery does not open them."""
    for file in files:
        path = root / under / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(file)
    return root


def find(source, labelled=True, **chosen):
    return find_dataset(source, DataSettings(**chosen), labelled=labelled)


def cells(dataset, *columns):
    return list(dataset.table[list(columns or ("patient", "label"))].itertuples(index=False, name=None))


def noted(dataset, words):
    return any(words in note for note in dataset.notes)


def table(root, text, name="scans.csv"):
    (root / name).write_text(text)
    return root / name


def volume(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    pages = [Image.new("L", (32, 32), page) for page in range(frames)]
    pages[0].save(path, save_all=True, append_images=pages[1:])


@pytest.mark.parametrize(
    "wrapper", ["", "download/Données 2027 /", "train/", "test/images/", "Training Set/"]
)
def test_class_and_patient_folders_are_found_under_any_wrapper(tmp_path, wrapper):
    dataset = find(lay(tmp_path, TREE, wrapper))
    assert cells(dataset) == FOUND
    assert dataset.table["image"].tolist() == [wrapper + file for file in TREE]


def test_oct2017_is_pooled_and_its_patient_is_the_bare_number(tmp_path):
    dataset = find(lay(tmp_path, OCT2017, "OCT2017 "))
    assert cells(dataset, "patient", "label", "subset") == [
        ("7", "DME", "test"),
        ("7", "CNV", "train"),
        ("08", "NORMAL", "validation"),
    ]


def test_oct2017_names_give_the_class_unless_a_folder_does(tmp_path):
    flat = lay(tmp_path / "flat", ["CNV-1-1.jpeg", "DME-2-1 (1).jpeg"], "images")
    assert cells(find(flat)) == [("1", "CNV"), ("2", "DME")]
    sorted_anew = find(lay(tmp_path / "anew", ["AMD/CNV-1-1.jpeg", "NORMAL/NORMAL-2-1.jpeg"]))
    assert cells(sorted_anew) == [("1", "AMD"), ("2", "NORMAL")]
    assert noted(sorted_anew, "another class than their folder, which decides: 1")


def test_a_srinivasan_folder_is_a_patient(tmp_path):
    files = [f"{name}/TIFFs/8bitTIFFs/01.tif" for name in ("AMD1", "AMD15", "DME1", "NORMAL1")]
    dataset = find(lay(tmp_path, files, "Publication_Dataset"))
    assert cells(dataset) == [("AMD1", "AMD"), ("AMD15", "AMD"), ("DME1", "DME"), ("NORMAL1", "NORMAL")]


@pytest.mark.parametrize(
    "files",
    [
        FLAT,
        ["CNV/IMG-2027-1.png", "DME/IMG-2027-2.png"],
        ["CNV/CNV-1.png", "DME/DME-1.png"],
        ["CNV/CNV-1-1.png", "DME/other.png"],
        ["CNV/OD/a.png", "CNV/OS/a.png", "DME/OD/b.png"],
        ["CNV/visit 1/a.png", "DME/visit 2/a.png"],
        ["CNV/p1/a.png", "DME/p2/a.png", "DME/loose.png"],
    ],
)
def test_patients_are_never_guessed(tmp_path, files):
    with pytest.raises(InputError, match=r"(?s)patient cannot be told.*data\.table.*pattern.*patient=scan"):
        find(lay(tmp_path, files))
    dataset = find(tmp_path, patient="scan")
    assert dataset.table["patient"].tolist() == sorted(files)
    assert noted(dataset, "declared its own patient")


@pytest.mark.parametrize(
    "endings",
    [
        ("_OD", "_OS"),
        ("R", "L"),
        ("", " visit 2"),
        ("-left eye", "-right eye"),
        ("_2021-03-04_OD", "_2022-01-09_OD"),
    ],
)
def test_folders_for_a_patients_eyes_or_visits_are_one_patient(tmp_path, endings):
    first, second = endings
    lay(tmp_path, [f"CNV/17{first}/a.png", "CNV/Carl/a.png", "CNV/18_OD/a.png", f"DME/17{second}/a.png"])
    assert find(tmp_path).table["patient"].tolist() == ["17", "18_OD", "Carl", "17"]
    assert find(tmp_path, patient="folder").table["patient"].nunique() == 4


def test_sets_with_longer_names_are_no_classes(tmp_path):
    dataset = find(lay(tmp_path, ["test_set/sick/p1/a.png", "training_set/well/p2/a.png"]))
    assert cells(dataset, "patient", "label", "subset") == [("p1", "sick", "test"), ("p2", "well", "train")]


def test_the_x_rays_in_oct2017s_archive_are_no_scans(tmp_path):
    lay(tmp_path, ["NORMAL/NORMAL-1-0001.jpeg", "PNEUMONIA/VIRUS-2-0001.jpeg"], "CellData/chest_xray/train")
    dataset = find(lay(tmp_path, OCT2017, "CellData/OCT"))
    assert cells(dataset) == [("7", "DME"), ("7", "CNV"), ("08", "NORMAL")]
    assert noted(dataset, "X-rays that come with OCT2017 were left out: 2")


def test_a_whole_number_with_a_decimal_zero_is_the_same_patient_and_class(tmp_path):
    path = table(tmp_path, "image,patient,label\na.png,17,1\nb.png,17.0,1.0\nc.png,017,0\n")
    assert cells(find(path)) == [("17", "1"), ("17", "1"), ("017", "0")]


@pytest.mark.parametrize("cell", ["", "N/A", "nan", "#N/A"])
def test_a_missing_label_is_no_class_and_its_table_is_named(tmp_path, cell):
    path = table(tmp_path, f"image,patient,label\na.png,1,x\nb.png,2,{cell}\n")
    with pytest.raises(InputError, match=r"no label for 1 of 2 scans, such as 'b\.png'.*scans\.csv"):
        find(path)


def test_a_scan_in_another_format_is_not_taken_for_a_broken_table(tmp_path):
    (tmp_path / "eye.e2e").write_bytes(b"CMDb\xff\xfe\x80")
    with pytest.raises(InputError, match=r"eye\.e2e is neither a scan \(.*\.vol.*nor a table"):
        find(tmp_path / "eye.e2e")


def test_slices_of_a_volume_stay_together_without_patients(tmp_path):
    path = table(tmp_path, "image,label,volume\na.png,x,v1\nb.png,x,v1\nc.png,y,\n")
    assert find(path, patient="scan").table["patient"].tolist() == ["v1", "v1", "c.png"]


def test_known_patients_cannot_be_declared_away(tmp_path):
    with pytest.raises(InputError, match="the names tell the patients"):
        find(lay(tmp_path, OCT2017), patient="scan")


@pytest.mark.parametrize("pattern", [r"(P\d+)_", r"^P\d", r"(\w+)/(?P<patient>P\d)"])
def test_a_pattern_tells_the_patient(tmp_path, pattern):
    assert find(lay(tmp_path, FLAT), patient_pattern=pattern).table["patient"].tolist() == ["P1", "P1", "P2"]
    with pytest.raises(InputError, match=r"1 of 3 scans, such as 'NORMAL/P2_a\.png'"):
        find(tmp_path, patient_pattern="P1")


def test_one_folder_name_in_two_classes_is_one_patient_unless_told(tmp_path):
    lay(tmp_path, ["CNV/1/a.png", "DME/1/a.png"])
    assert cells(find(tmp_path)) == [("1", "CNV"), ("1", "DME")]
    assert cells(find(tmp_path, patient="class-folder")) == [("CNV/1", "CNV"), ("DME/1", "DME")]


def test_litter_is_ignored_and_other_files_are_counted(tmp_path):
    litter = ["__MACOSX/CNV/a.png", "CNV/p1/._a.png", "CNV/Thumbs.db", "CNV/.ipynb_checkpoints/a.png"]
    dataset = find(lay(tmp_path, [*TREE, *litter, "README.md", "CNV/p1/c.e2e", "figure.png"]))
    assert cells(dataset) == FOUND
    assert noted(dataset, "no scan format: 1 (.e2e 1)")
    assert noted(dataset, "outside the class folders: 1")


def test_a_class_has_one_name_however_its_folders_are_spelled(tmp_path):
    names = ["train/Œdème", "train/Œdème ", "test/" + unicodedata.normalize("NFD", "œdème"), "test/Sain"]
    dataset = find(lay(tmp_path, [f"{name}/p{n}/a.png" for n, name in enumerate(names)]))
    assert dataset.classes == ("Sain", "Œdème")


def test_links_are_followed_but_not_in_circles(tmp_path):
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
def test_a_second_copy_is_left_out(tmp_path, first, second, copied):
    dataset = find(lay(lay(tmp_path, OCT2017, first), OCT2017[:copied], second))
    assert dataset.table["image"].tolist() == [f"{first}/{file}".lstrip("/") for file in OCT2017]
    assert noted(dataset, f"second copy of the data was left out: {copied} files")


def test_classes_with_the_same_file_names_are_no_copies(tmp_path):
    files = [f"{label}/{patient}/1.bmp" for label in ("CNV", "DME") for patient in "12"]
    assert len(find(lay(tmp_path, files))) == 4
    for file in files:
        (tmp_path / file).write_text("alike")
    assert len(find(tmp_path)) == 4


def test_a_folder_that_only_has_the_names_of_a_copy_is_kept(tmp_path):
    lay(lay(tmp_path, OCT2017), OCT2017, "OCT2017")
    (tmp_path / OCT2017[1]).write_text(OCT2017[1].upper())
    assert sorted(cells(find(tmp_path), "label")) == [("CNV",)] * 2 + [("DME",)] * 2 + [("NORMAL",)] * 2


def test_sites_above_the_classes_are_no_classes(tmp_path):
    lay(lay(tmp_path, TREE[:2], "Bern"), TREE[2:], "Graz/export")
    assert cells(find(tmp_path)) == FOUND


def test_one_class_alone_keeps_its_patients(tmp_path):
    assert cells(find(lay(tmp_path, TREE[:3]))) == FOUND[:3]


def test_a_table_that_corrects_a_class_folder_says_so(tmp_path):
    path = table(lay(tmp_path, TREE), "image,label\nCNV/p1/a.png,CNV\nCNV/p2/a.png,DME\n")
    assert cells(find(path)) == [("p1", "CNV"), ("p2", "DME")]
    assert noted(find(path), "not their class in the table, which decides: 1")


def test_a_visit_of_an_unlisted_patient_is_not_taken_for_a_listed_one(tmp_path):
    lay(tmp_path, ["1/1/1.png", "2/1/1.png", "3/2/1.png"])
    with pytest.raises(InputError, match=r"no label for 1 of 3 scans, such as '3/2/1\.png'"):
        find(tmp_path, table=str(table(tmp_path, "patient,label\n1,a\n2,b\n")))


def test_a_volume_has_a_row_for_each_frame_and_a_broken_one_stays(tmp_path):
    volume(tmp_path / "CNV/v.tif", 12)
    dataset = find(lay(tmp_path, ["DME/broken.tif"]), patient="scan")
    assert cells(dataset, "image", "patient", "volume") == [
        *((f"CNV/v.tif#{frame}", "CNV/v.tif", "CNV/v.tif") for frame in range(12)),
        ("DME/broken.tif",) * 3,
    ]


def test_a_table_may_name_a_volume_or_its_frames(tmp_path):
    volume(tmp_path / "v.tif", 2)
    volume(tmp_path / "w.tif", 3)
    path = table(tmp_path, "image,patient,label\nw.tif#02,2,b\nv.tif,1,a\nw.tif#0,2,a\n")
    assert cells(find(path), "image", "label") == [
        ("v.tif#0", "a"),
        ("v.tif#1", "a"),
        ("w.tif#0", "a"),
        ("w.tif#2", "b"),
    ]


def test_headers_tell_the_patient_when_nothing_else_does_or_when_trusted(tmp_path, monkeypatch):
    def header(path):
        parts = (path.with_name("1A.tif"),) if path.name == "export.xml" else ()
        frames = {"export.xml": 2, "photo.dcm": 0}.get(path.name, 1)
        if path.stem == "cut":
            return Header(damaged=True)
        return Header(frames=frames, patient=f"id-{path.stem}", eye="OD", parts=parts)

    monkeypatch.setattr(discovery, "read_header", header)
    flat = find(lay(tmp_path / "flat", ["CNV/export.xml", "CNV/1A.tif", "DME/b.dcm", "DME/photo.dcm"]))
    assert cells(flat, "image", "patient", "eye") == [
        ("CNV/export.xml#0", "id-export", "OD"),
        ("CNV/export.xml#1", "id-export", "OD"),
        ("DME/b.dcm", "id-b", "OD"),
    ]
    assert noted(flat, "hold no B-scan")
    assert cells(find(lay(flat.root, ["DME/cut.dcm"])))[-1] == ("DME/cut.dcm", "DME")
    tree = lay(tmp_path / "tree", ["CNV/p1/a.dcm", "DME/p2/b.dcm"])
    assert find(tree).table["patient"].tolist() == ["p1", "p2"]
    assert find(tree, trust="headers").table["patient"].tolist() == ["id-a", "id-b"]


@pytest.mark.parametrize(
    "spell",
    [
        lambda root, file: file,
        lambda root, file: ".\\" + file.replace("/", "\\"),
        lambda root, file: f"{root}/{file}",
        lambda root, file: "C:\\Users\\me\\" + file.replace("/", "\\"),
        lambda root, file: f"../{root.name}/{file}",
        lambda root, file: file.upper(),
        lambda root, file: file.partition("/")[2].removesuffix(".png"),
    ],
)
def test_a_table_may_spell_paths_as_people_do(tmp_path, spell):
    lay(tmp_path, FLAT)
    rows = zip(FLAT, ["007", "NA", "1e5"], ["CNV", " cnv", "Normal"], strict=True)
    path = table(
        tmp_path, "File;MRN;Class\n" + "".join(f"{spell(tmp_path, f)};{p};{c}\n" for f, p, c in rows)
    )
    expected = list(zip(FLAT, ["007", "NA", "1e5"], ["CNV", "CNV", "Normal"], strict=True))
    assert cells(find(path, columns={"patient": "MRN"}), "image", "patient", "label") == expected
    beside = find(tmp_path, table="scans.csv", columns={"patient": "MRN"})
    assert cells(beside, "image", "patient", "label") == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "no rows"),
        ("CNV/P1_a.png,,CNV", "patient cannot be told for 1 of 1"),
        ("CNV/P1_a.png,#N/A,CNV", "patient cannot be told"),
        ("CNV/P1_a.png,1.23457E+11,CNV", "has rounded patient ids"),
        ("CNV/P1_a.png,1,", "no label for 1 of 1"),
        (",1,CNV", "row with '1', 'CNV' has no image"),
        ("CNV/P1_a.png,1,CNV\nP1_a.png,1,DME", "more than one label: 'CNV', 'DME'"),
        ("a.png,1,CNV", "could be 'CNV/p1/a.png' or 'CNV/p2/a.png'"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        find(table(lay(tmp_path, FLAT + TREE), f"image,patient,label\n{rows}\n"))


@pytest.mark.parametrize("typed", ["cnv", "CNV.", "ＣＮＶ", "CNV\0", "\u200bCNV\xa0"])
def test_a_label_typed_another_way_is_no_new_class(tmp_path, typed):
    dataset = find(table(tmp_path, f"image,patient,label\na.png,1,CNV\nb.png,2,CNV\nc.png,3,{typed}\n"))
    assert dataset.classes == ("CNV",)


def test_a_missing_file_stays_a_row_and_a_repeated_row_counts_once(tmp_path):
    dataset = find(table(tmp_path, "image,patient,label\n" + "gone.png,1,a\n" * 2))
    assert cells(dataset, "image") == [("gone.png",)]
    assert noted(dataset, "counted once: 1")


def test_a_table_of_patients_labels_their_folders(tmp_path):
    lay(tmp_path, ["007/visit 1/a.png", "007/visit 2/a.png", "8/visit 1/a.png"], "scans")
    path = table(tmp_path, "Patient ID,Diagnosis,Group\n007,AMD,x\n8,DME,y\n9,DME,y\n")
    dataset = find(tmp_path / "scans", table=str(path))
    assert cells(dataset, "patient", "label", "table_group") == [("007", "AMD", "x")] * 2 + [
        ("8", "DME", "y")
    ]
    assert noted(dataset, "match no scan: 1")


def test_folders_below_unknown_ones_are_not_taken_for_patients(tmp_path):
    lay(tmp_path, ["ann/x/a.png", "ann/y/b.png", "bob/z/c.png"])
    path = table(tmp_path, "image,label\na.png,AMD\nb.png,AMD\nc.png,DME\n")
    with pytest.raises(InputError, match="patient cannot be told"):
        find(path)
    assert find(path, patient="folder").table["patient"].tolist() == ["ann", "ann", "bob"]


def test_masks_age_and_sex_come_from_a_table_and_masks_are_no_scans(tmp_path):
    lay(tmp_path, ["images/a.png", "images/b.png", "masks/a.png"])
    text = "Image;Mask;Patient;Label;Age;Gender\nimages\\a.png;masks\\a.png;1;g;63,5;F\nb.png;;2;n;NA;\n"
    for dataset in (find(table(tmp_path, text)), find(tmp_path, table="scans.csv")):
        assert cells(dataset, "image", "mask", "age", "sex") == [
            ("images/a.png", "masks/a.png", "63.5", "F"),
            ("images/b.png", "", "", ""),
        ]


def test_goals_is_recognised_and_needs_its_patients_declared(tmp_path):
    lay(tmp_path, [f"Train/{kind}/{n:04}.png" for kind in ("Image", "Layer_Masks") for n in (1, 2)])
    lay(tmp_path, ["Validation/Image/0101.png"])
    book = openpyxl.Workbook()
    for row in (["ImgName", "GC_Label"], [2, 1], [1, 0]):
        book.active.append(row)
    book.save(tmp_path / "Train/Train_GC_GT.xlsx")
    with pytest.raises(InputError, match="patient=scan"):
        find(tmp_path)
    dataset = find(tmp_path, patient="scan")
    assert cells(dataset, "image", "mask", "label") == [
        ("Train/Image/0001.png", "Train/Layer_Masks/0001.png", "normal"),
        ("Train/Image/0002.png", "Train/Layer_Masks/0002.png", "glaucoma"),
    ]
    assert noted(dataset, "no labelled GOALS scan or its layer mask: 1")
    assert find(tmp_path / "Train", patient="scan").classes == ("glaucoma", "normal")
    assert len(find(tmp_path, labelled=False)) == 3


def test_classes_can_be_merged_and_a_misspelt_one_is_refused(tmp_path):
    lay(tmp_path, OCT2017)
    assert find(tmp_path, label_map={"cnv": "AMD", "DME": "AMD"}).classes == ("AMD", "NORMAL")
    assert cells(find(tmp_path, label_map={"CNV": "DME", "DME": "CNV"}))[:2] == [("7", "CNV"), ("7", "DME")]
    with pytest.raises(InputError, match="renames 'CVN'"):
        find(tmp_path, label_map={"CVN": "AMD"})


def test_unlabelled_scans_need_no_class_or_patient(tmp_path):
    lay(tmp_path, ["new/a.png", "b.png"])
    assert cells(find(tmp_path, labelled=False)) == [("", ""), ("", "")]
    assert cells(find(tmp_path / "b.png", labelled=False), "image") == [("b.png",)]
    assert cells(find(table(tmp_path, "path\nnew/a.png\n"), labelled=False), "image") == [("new/a.png",)]
    with pytest.raises(InputError, match="no label for 1 of 1"):
        find(tmp_path / "new")


def test_generated_scans_are_synthetic_by_any_path(tmp_path):
    root = lay(tmp_path / "made", TREE)
    path = table(tmp_path, "image,patient,label\nmade/CNV/p1/a.png,1,a\n")
    sources = [root, tmp_path, path, root / "CNV", root / TREE[0]]
    assert not any(find(source, labelled=False).synthetic for source in sources)
    (root / SYNTHETIC_MARK).touch()
    assert all(find(source, labelled=False).synthetic for source in sources)


def test_read_only_data_is_left_as_it_was(tmp_path):
    before = sorted(lay(tmp_path, TREE).rglob("*"))
    tmp_path.chmod(0o555)
    assert cells(find(tmp_path)) == FOUND
    assert sorted(tmp_path.rglob("*")) == before


def test_a_source_without_usable_scans_is_refused(tmp_path, monkeypatch):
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


def test_the_real_sample_has_its_known_patients(real_data):
    scans = find(real_data / "kermany").table
    assert scans["label"].value_counts().to_dict() == {"CNV": 560, "DME": 271, "DRUSEN": 243, "NORMAL": 650}
    classes = scans.groupby("patient")["label"].nunique()
    assert (len(classes), (classes > 1).sum()) == (1007, 52)
