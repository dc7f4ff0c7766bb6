import pytest

from hctnet_ray.data import discovery
from hctnet_ray.data.scans import Header
from hctnet_ray.errors import InputError

OCT2017 = ["test/DME/DME-7-2.jpeg", "train/CNV/CNV-7-1.jpeg", "val/NORMAL/NORMAL-08-1.jpeg"]
FLAT = ["CNV/P1_a.png", "CNV/P1_b.png", "NORMAL/P2_a.png"]


@pytest.mark.parametrize(
    "files",
    [
        FLAT,
        ["CNV/IMG-2027-1.png", "DME/IMG-2027-2.png"],
        ["CNV/CNV-1.png", "DME/DME-1.png"],
        ["CNV/CNV-1-1.png", "DME/other.png"],
        ["CNV/OD/a.png", "CNV/OS/a.png", "DME/OD/b.png"],
        ["CNV/visit 1/a.png", "DME/visit 2/a.png"],
        ["CNV/left_eye_scans/a.png", "DME/OD 2021-03-04/a.png"],
        [f"p{n}/CNV/volume{n}{part}/a.png" for n in range(9) for part in "ab"],
        ["CNV/2021-03-04 17 (OD)/a.png", "DME/2022-01-09 17 (OS)/a.png"],
        ["CNV/p1/a.png", "DME/p2/a.png", "DME/loose.png"],
    ],
)
def test_patients_are_never_guessed(tmp_path, files, lay, find):
    with pytest.raises(InputError, match=r"(?s)patient cannot be told.*data\.table.*pattern.*patient=scan"):
        find(lay(tmp_path, files))
    dataset = find(tmp_path, patient="scan")
    assert dataset.table["patient"].tolist() == sorted(files)
    assert "declared its own patient" in " ".join(dataset.notes)


@pytest.mark.parametrize(
    "names",
    [
        ("17_OD", "17_OS"),
        ("17R", "17L"),
        ("17", "17 visit 2"),
        ("17-left eye", "17-right eye"),
        ("17_2021-03-04_OD", "17_2022-01-09_OD"),
        ("OD_17", "OS_17"),
        ("17 (OD)", "17 (OS)"),
        ("17_20210304_OD_macula", "17_20220109_OD_disc"),
        ("17", "17 - Copy"),
    ],
)
def test_folders_for_a_patients_eyes_or_visits_are_one_patient(tmp_path, names, lay, find):
    first, second = names
    lay(tmp_path, [f"CNV/{first}/a.png", "CNV/Carl/a.png", "CNV/18_OD/a.png", f"DME/{second}/a.png"])
    assert sorted(find(tmp_path).table["patient"]) == ["17", "17", "18_OD", "Carl"]
    assert find(tmp_path, patient="folder").table["patient"].nunique() == 4


@pytest.mark.parametrize(
    ("names", "patients"),
    [
        ("V001_OD V001_OS V002_OD V002_OS", 2),
        ("2021-01-001 2022-01-001 V001_M V003_M Le_Anh Ou_Anh John_L_Smith John_R_Smith", 8),
        ("2021-03-04_17_OD 2021-03-04_17_OS 2021-03-05_18_OD", 2),
    ],
)
def test_an_id_that_looks_like_an_eye_or_a_visit_stays_an_id(tmp_path, names, patients, lay, find):
    lay(tmp_path, [f"CNV/{name}/a.png" for name in names.split()])
    assert find(tmp_path).table["patient"].nunique() == patients


def test_slices_of_a_volume_stay_together_without_patients(tmp_path, table, find):
    path = table(tmp_path, "image,label,volume\na.png,x,v1\nb.png,x,v1\nc.png,y,\n")
    assert find(path, patient="scan").table["patient"].tolist() == ["v1", "v1", "c.png"]


def test_known_patients_cannot_be_declared_away(tmp_path, lay, find):
    with pytest.raises(InputError, match="the names tell the patients"):
        find(lay(tmp_path, OCT2017), patient="scan")


@pytest.mark.parametrize("pattern", [r"(P\d+)_", r"^P\d", r"(\w+)/(?P<patient>P\d)"])
def test_a_pattern_tells_the_patient(tmp_path, pattern, lay, find):
    assert find(lay(tmp_path, FLAT), patient_pattern=pattern).table["patient"].tolist() == ["P1", "P1", "P2"]
    with pytest.raises(InputError, match=r"1 of 3 scans, such as 'NORMAL/P2_a\.png'"):
        find(tmp_path, patient_pattern="P1")


@pytest.mark.parametrize("pattern", [r"^([^_]+)_", r"(.+)_", r"(\w+)_"])
def test_a_pattern_for_the_name_gives_one_id_in_every_folder_and_spelling(tmp_path, pattern, lay, find):
    lay(tmp_path, ["test/CNV/Zoe\u03081_a.png", "train/DME/Zo\xeb1_b.png"])
    assert find(tmp_path, patient_pattern=pattern).table["patient"].tolist() == ["Zoë1", "Zoë1"]


def test_one_folder_name_in_two_classes_is_one_patient_unless_told(tmp_path, lay, find, cells):
    lay(tmp_path, ["CNV/1/a.png", "DME/1/a.png"])
    assert cells(find(tmp_path)) == [("1", "CNV"), ("1", "DME")]
    assert cells(find(tmp_path, patient="class-folder")) == [("CNV/1", "CNV"), ("DME/1", "DME")]


def test_headers_tell_the_patient_if_alone_or_trusted(tmp_path, monkeypatch, lay, find, cells):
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
    assert "hold no B-scan" in " ".join(flat.notes)
    assert cells(find(lay(flat.root, ["DME/cut.dcm"])))[-1] == ("DME/cut.dcm", "DME")
    tree = lay(tmp_path / "tree", ["CNV/p1/a.dcm", "DME/p2/b.dcm"])
    assert find(tree).table["patient"].tolist() == ["p1", "p2"]
    assert find(tree, trust="headers").table["patient"].tolist() == ["id-a", "id-b"]


def test_folders_below_unknown_ones_are_not_taken_for_patients(tmp_path, lay, table, find):
    lay(tmp_path, ["ann/x/a.png", "ann/y/b.png", "bob/z/c.png"])
    path = table(tmp_path, "image,label\na.png,AMD\nb.png,AMD\nc.png,DME\n")
    with pytest.raises(InputError, match="patient cannot be told"):
        find(path)
    assert find(path, patient="folder").table["patient"].tolist() == ["ann", "ann", "bob"]
