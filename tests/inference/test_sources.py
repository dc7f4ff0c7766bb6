import pytest
from vendor_files import changed, volume, write_dicom, write_export

from hctnet_ray.config.data import DataSettings
from hctnet_ray.errors import InputError
from hctnet_ray.inference.sources import list_scans


def units(sources, per, **settings):
    return [scan.row[per] for scan in list_scans(sources, DataSettings(**settings), ["CNV"], per)]


def test_two_eyes_are_never_one_volume(tmp_path):
    for side in "LR":
        write_dicom(tmp_path / "dicom" / f"{side}.dcm", volume()[0])
        changed(tmp_path / "dicom" / f"{side}.dcm", ImageLaterality=side)
    assert units(tmp_path / "dicom", "volume") == ["P1/dicom OS", "P1/dicom OD"]
    export = write_export(tmp_path / "xml", volume(count=2))
    first, _, last = export.read_text("latin-1").rpartition("<Image>")
    export.write_text(f"{first}</Series><Series><Laterality>L</Laterality><Image>{last}", "latin-1")
    assert units(export, "volume") == ["export.xml OD", "export.xml OS"]


def test_folders_with_one_id_in_their_headers_are_not_answered_as_one_patient_unless_told(tmp_path):
    for name in "ann", "bob":
        write_dicom(tmp_path / name / "1.dcm", volume()[0], patient="ANON")
    with pytest.raises(InputError, match=r"data\.trust"):
        units(tmp_path, "patient")
    assert units(tmp_path, "patient", trust="folders") == ["ann", "bob"]
    assert units(tmp_path, "patient", trust="headers") == ["ANON", "ANON"]


def test_all_the_files_of_an_export_give_the_scans_of_its_folder(tmp_path):
    folder = write_export(tmp_path / "export", volume()).parent
    write_dicom(folder / "fundus.dcm", volume()[0], modality="OP")
    listing = list_scans(sorted(folder.iterdir()), DataSettings(), [])
    assert [scan.row["image"] for scan in listing] == [f"export.xml#{n}" for n in range(3)]
