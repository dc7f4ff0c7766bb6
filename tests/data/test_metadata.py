import openpyxl
import pytest

from hctnet_ray.errors import InputError

TREE = ["CNV/p1/a.png", "CNV/p1/b.JPG", "CNV/p2/a.png", "NORMAL/p3/a.png"]
FLAT = ["CNV/P1_a.png", "CNV/P1_b.png", "NORMAL/P2_a.png"]


def test_a_whole_number_with_a_decimal_zero_is_the_same_patient_and_class(tmp_path, table, find, cells):
    path = table(tmp_path, "image,patient,label\na.png,17,1\nb.png,17.0,1.0\nc.png,017,0\n")
    assert cells(find(path)) == [("17", "1"), ("17", "1"), ("017", "0")]


@pytest.mark.parametrize("cell", ["", "NA", "<NA>", "N/A", "nan", "#N/A"])
def test_a_missing_label_is_no_class_and_its_table_is_named(tmp_path, cell, table, find):
    path = table(tmp_path, f"image,patient,label\na.png,1,x\nb.png,2,{cell}\n")
    with pytest.raises(InputError, match=r"no label for 1 of 2 scans, such as 'b\.png'.*scans\.csv"):
        find(path)


def test_a_table_that_corrects_a_class_folder_says_so(tmp_path, lay, table, find, cells):
    path = table(lay(tmp_path, TREE), "image,label\nCNV/p1/a.png,CNV\nCNV/p2/a.png,DME\n")
    assert cells(find(path)) == [("p1", "CNV"), ("p2", "DME")]
    assert "not their class in the table, which decides: 1" in " ".join(find(path).notes)


def test_a_visit_of_an_unlisted_patient_is_not_taken_for_a_listed_one(tmp_path, lay, table, find):
    lay(tmp_path, ["1/1/1.png", "2/1/1.png", "3/2/1.png"])
    with pytest.raises(InputError, match=r"no label for 1 of 3 scans, such as '3/2/1\.png'"):
        find(tmp_path, table=str(table(tmp_path, "patient,label\n1,a\n2,b\n")))


@pytest.mark.parametrize(
    "spell",
    [
        lambda root, file: file,
        lambda root, file: ".\\" + file.replace("/", "\\"),
        lambda root, file: f"{root}/{file}",
        lambda root, file: "C:\\Users\\me\\" + file.replace("/", "\\"),
        lambda root, file: f"../{root.name}/{file}",
        lambda root, file: file.upper(),
        lambda root, file: f'"""{root}/{file}"""',
        lambda root, file: file.partition("/")[2].removesuffix(".png"),
    ],
)
def test_a_table_may_spell_paths_as_people_do(tmp_path, spell, lay, table, find, cells):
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
def test_an_ambiguous_table_is_refused(tmp_path, rows, message, lay, table, find):
    with pytest.raises(InputError, match=message):
        find(table(lay(tmp_path, FLAT + TREE), f"image,patient,label\n{rows}\n"))


@pytest.mark.parametrize("typed", ["cnv", "CNV.", "ＣＮＶ", "CNV\0", "\u200bCNV\xa0"])
def test_a_label_typed_another_way_is_no_new_class(tmp_path, typed, table, find):
    dataset = find(table(tmp_path, f"image,patient,label\na.png,1,CNV\nb.png,2,CNV\nc.png,3,{typed}\n"))
    assert dataset.classes == ("CNV",)


def test_a_missing_file_stays_a_row_and_a_repeated_row_counts_once(tmp_path, table, find, cells):
    dataset = find(table(tmp_path, "image,patient,label\n" + "gone.png,1,a\n" * 2))
    assert cells(dataset, "image") == [("gone.png",)]
    assert "counted once: 1" in " ".join(dataset.notes)


def test_a_table_of_patients_labels_their_folders(tmp_path, lay, table, find, cells):
    lay(tmp_path, ["007/visit 1/a.png", "007/visit 2/a.png", "8/visit 1/a.png"], "scans")
    path = table(tmp_path, "Patient ID,Diagnosis,Group\n007,AMD,x\n8,DME,y\n9,DME,y\n")
    dataset = find(tmp_path / "scans", table=str(path))
    assert cells(dataset, "patient", "label", "table_group") == [("007", "AMD", "x")] * 2 + [
        ("8", "DME", "y")
    ]
    assert "match no scan: 1" in " ".join(dataset.notes)


def test_masks_age_and_sex_come_from_a_table_and_masks_are_no_scans(tmp_path, lay, table, find, cells):
    lay(tmp_path, ["images/a.png", "images/b.png", "masks/a.png"])
    text = "Image;Mask;Patient;Label;Age;Gender\nimages\\a.png;masks\\a.png;1;g;63,5;F\nb.png;;2;n;NA;\n"
    for dataset in (find(table(tmp_path, text)), find(tmp_path, table="scans.csv")):
        assert cells(dataset, "image", "mask", "age", "sex") == [
            ("images/a.png", "masks/a.png", "63.5", "F"),
            ("images/b.png", "", "", ""),
        ]


def test_goals_is_recognised_and_needs_its_patients_declared(tmp_path, lay, find, cells):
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
    assert "no labelled GOALS scan or its layer mask: 1" in " ".join(dataset.notes)
    assert find(tmp_path / "Train", patient="scan").classes == ("glaucoma", "normal")
    assert len(find(tmp_path, labelled=False)) == 3


def test_a_patients_row_labels_the_folders_of_both_eyes_unless_it_names_one(
    tmp_path, lay, table, find, cells
):
    lay(tmp_path, ["17_OD/a.png", "17_OS/a.png", "18_OS/a.png"])
    both = table(tmp_path, "patient,label\n17,a\n18,b\n")
    assert cells(find(tmp_path, table=str(both))) == [("17", "a"), ("17", "a"), ("18", "b")]
    one = table(tmp_path, "patient,eye,label\n17,Right,a\n18,L,b\n")
    with pytest.raises(InputError, match=r"^'17_OS/a\.png': .* is about the other eye"):
        find(tmp_path, table=str(one))
