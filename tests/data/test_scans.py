import os
import sys

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from vendor_files import BORN, MISSING, NAME, changed, volume, write_dicom, write_export, write_vol

from hctnet_ray.config.data import DataSettings
from hctnet_ray.data.audit import audit
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.data.scans import read_header, read_scan
from hctnet_ray.data.vendor import read_boundaries
from hctnet_ray.errors import InputError
from hctnet_ray.study.inspect import inspect


def frames(path):
    return read_header(path).frames


def read_all(path):
    return [read_scan(path.parent, f"{path.name}#{frame}") for frame in range(frames(path))]


def write_any(path):
    if path.suffix == ".dcm":
        write_dicom(path, volume())
    elif path.suffix == ".vol":
        write_vol(path, volume() / 255)
    elif path.stem == "pages last":  # tifffile puts the later pages' directories after all pixels
        tifffile.imwrite(path, volume(count=5))
    else:
        first, *rest = map(Image.fromarray, volume())
        first.save(path, **({"save_all": True, "append_images": rest} if path.suffix == ".tif" else {}))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.bmp", "a.tif", "pages last.tif", "a.dcm", "a.vol"])
def test_a_file_cut_anywhere_is_refused_by_name_or_is_whole(tmp_path, name):
    path = tmp_path / name
    write_any(path)
    whole, content = read_all(path), path.read_bytes()
    for length in range(0, len(content), len(content) // 97):
        path.write_bytes(content[:length])
        try:
            assert np.array_equal(read_all(path), whole), length
        except InputError as error:
            assert name in str(error) and "again" in str(error)


def test_frames_are_named_and_a_changed_volume_is_read_again(tmp_path):
    path = tmp_path / "eye #2.TIF "
    for seed in (0, 1):
        tifffile.imwrite(path, volume(seed, 5))
        assert np.array_equal(read_all(path), volume(seed, 5))
    for image in (path.name, f"{path.name}#5"):
        with pytest.raises(InputError, match="#0 to #4"):
            read_scan(tmp_path, image)


def test_a_pipe_is_refused_instead_of_waited_on(tmp_path):
    os.mkfifo(tmp_path / "a.tif")
    assert frames(tmp_path / "a.tif") == 1
    with pytest.raises(InputError, match="not a regular file"):
        read_scan(tmp_path, "a.tif")


@pytest.mark.parametrize(
    ("scans", "options"),
    [
        (volume(), {}),
        (255 - volume(), {"photometric": "MONOCHROME1"}),
        (volume().astype(np.uint16) << 4, {"bits": 12}),
        (volume().astype(np.uint16) << 4, {"bits": 16}),
        (4095 - (volume().astype(np.uint16) << 4), {"bits": 12, "photometric": "MONOCHROME1"}),
        (np.stack([volume()] * 3, axis=-1), {"photometric": "RGB"}),
        (volume(), {"syntax": pydicom.uid.RLELossless}),
        (volume(), {"syntax": pydicom.uid.DeflatedExplicitVRLittleEndian}),
    ],
)
def test_every_kind_of_dicom_gives_the_same_frames(tmp_path, scans, options):
    write_dicom(tmp_path / "a.DCM", scans, **options)
    header = read_header(tmp_path / "a.DCM")
    assert (header.patient, header.eye) == ("P1", "OS")
    assert np.array_equal(read_all(tmp_path / "a.DCM"), volume())


def test_a_fundus_photograph_and_other_xml_hold_no_scan(tmp_path):
    write_dicom(tmp_path / "a.dcm", volume()[0], modality="OP")
    (tmp_path / "a.xml").write_text("<annotation/>")
    assert frames(tmp_path / "a.dcm") == frames(tmp_path / "a.xml") == 0


def test_a_dicom_that_declares_too_many_frames_is_refused(tmp_path):
    write_dicom(tmp_path / "a.dcm", volume())
    file = pydicom.dcmread(tmp_path / "a.dcm")
    file.NumberOfFrames = 10**9
    file.save_as(tmp_path / "a.dcm")
    with pytest.raises(InputError, match="limit of 4,096 frames"):
        read_all(tmp_path / "a.dcm")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    write_dicom(tmp_path / "a.dcm", volume())
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match=r"pip install '\.\[vendor\]'"):
        frames(tmp_path / "a.dcm")


def test_vol_intensities_are_logarithmic_and_unscanned_pixels_black(tmp_path):
    raw = np.exp(volume() / 255 * 8.285 - 8.3) - 2.44e-4
    raw[:, 0, :2], expected = (MISSING, np.nan), volume()
    expected[:, 0, :2] = 0
    write_vol(tmp_path / "a.vol", raw, patient="Zoë 7")
    assert read_header(tmp_path / "a.vol").patient == "Zoë 7"
    assert np.array_equal(read_all(tmp_path / "a.vol"), expected)


def test_missing_stretches_of_a_boundary_are_nan(tmp_path):
    layers = np.array([[5.0], [20.0], [8.5]]).repeat(40, axis=1)
    layers[2, :4] = MISSING, MISSING, 0, -1
    write_vol(tmp_path / "a.vol", volume() / 255, layers)
    write_vol(tmp_path / "unsegmented.vol", volume() / 255)
    found = read_boundaries(tmp_path, "a.vol#2")
    assert np.isnan(found.rnfl[:4]).all()
    assert (found.ilm[9], found.rnfl[9], found.bm[9], found.pixel_um) == (5, 8.5, 20, 4)
    bare = read_boundaries(tmp_path, "unsegmented.vol#0")
    assert (np.isnan(bare.ilm).all(), bare.pixel_um, read_boundaries(tmp_path, "a.png")) == (True, 4, None)


def test_the_real_circle_scan_has_its_published_thickness(real_data):
    found = read_boundaries(real_data / "circle", "circle-scan.vol")
    assert read_scan(real_data / "circle", "circle-scan.vol").shape == (496, 768)
    assert np.mean(found.rnfl - found.ilm) * found.pixel_um == pytest.approx(89.1, abs=0.05)


def test_an_xml_export_gives_its_b_scans_in_order_without_the_localizer(tmp_path):
    write_export(tmp_path / "A" / "p1", volume(count=12))
    dataset = find_dataset(tmp_path, labelled=False)
    assert np.array_equal([read_scan(tmp_path, image) for image in dataset.table["image"]], volume(count=12))
    assert set(dataset.table["eye"]) == {"OD"}


def test_a_changed_or_missing_image_of_an_export_is_noticed(tmp_path):
    export = write_export(tmp_path / "data" / "p1", volume())

    def audited():
        return audit(find_dataset(export.parent, labelled=False), DataSettings(), tmp_path / "cache")

    export.with_name("F00.tif").unlink()  # people delete the localizer
    assert np.array_equal(read_all(export), volume())
    before = audited().dataset.table["digest"]
    Image.fromarray(volume(5)[0]).save(export.with_name("EFF.tif"))
    assert (audited().dataset.table["digest"] != before).tolist() == [True, False, False]
    export.with_name("EFF.tif").unlink()
    with pytest.raises(InputError, match=r"lists EFF\.TIF, which is missing"):
        audited().require_usable()


def test_an_export_saved_again_by_an_editor_gives_the_same_scans(tmp_path):
    export = write_export(tmp_path / "p1", volume())
    export.write_text(export.read_text("latin-1").replace("OCT<", "OCT\r\n<"), "utf-16")
    assert len(find_dataset(export.parent, labelled=False)) == 3
    assert np.array_equal(read_all(export), volume())


def test_dicom_is_found_under_the_names_that_scanners_give(tmp_path):
    write_dicom(tmp_path / "A/DICOM/IM000001", volume(0, 2), "7")
    write_dicom(tmp_path / "B/DICOM/1.2.840.5", volume(1, 2), "8")
    (tmp_path / "A/LICENSE").write_text("no scan")
    index = pydicom.Dataset()
    index.SOPClassUID, index.SOPInstanceUID = pydicom.uid.MediaStorageDirectoryStorage, "1.2"
    index.save_as(tmp_path / "A/DICOMDIR", implicit_vr=True, enforce_file_format=True)
    table = find_dataset(tmp_path).table
    assert table["patient"].tolist() == ["7", "7", "8", "8"]
    assert np.array_equal([read_scan(tmp_path, image) for image in table["image"][:2]], volume(0, 2))
    (tmp_path / "t.csv").write_text("image,label\nA/DICOM/IM000001#1,x\n")
    assert find_dataset(tmp_path / "t.csv").table["image"].tolist() == ["A/DICOM/IM000001#1"]
    assert len(find_dataset(tmp_path / "B/DICOM/1.2.840.5", labelled=False)) == 2


def test_headers_that_are_not_trusted_tell_no_patient(tmp_path):
    for name in ("A/a.dcm", "B/b.dcm"):
        write_dicom(tmp_path / name, volume(), "ANON")
    with pytest.raises(InputError, match="patient cannot be told"):
        find_dataset(tmp_path, DataSettings(trust="folders"))


@pytest.mark.parametrize(("name", "reason"), [("gone.png", "does not exist"), ("p1", "is a folder")])
def test_a_path_to_no_file_says_so(tmp_path, name, reason):
    (tmp_path / "p1").mkdir()
    with pytest.raises(InputError, match=f"{name} {reason}"):
        read_scan(tmp_path, name)


def test_a_damaged_export_does_not_let_its_localizer_in(tmp_path):
    export = write_export(tmp_path / "p1", volume())
    export.write_bytes(export.read_bytes()[:200])
    assert find_dataset(export.parent, labelled=False).table["image"].tolist() == ["export.xml"]


@pytest.fixture
def two_folders_of_one_patient(tmp_path):
    for seed, (folder, patient) in enumerate([("A/x1", "7"), ("A/x2", "7"), ("B/x3", "8")]):
        write_dicom(tmp_path / "data" / folder / "a.dcm", volume(seed), patient)
    write_export(tmp_path / "data" / "B" / "x4", volume(4), "9")
    return tmp_path / "data"


def test_a_study_stops_until_told_whether_folders_or_headers_are_right(two_folders_of_one_patient, tmp_path):
    def audited(trust):
        settings = DataSettings(trust=trust)
        result = audit(find_dataset(two_folders_of_one_patient, settings), settings, tmp_path / "cache")
        result.require_usable()
        return result.dataset.table["group"].nunique()

    with pytest.raises(InputError, match=r"(?s)data\.trust=headers.*x1, x2"):
        audited(None)
    assert (audited("folders"), audited("headers")) == (4, 3)


@pytest.mark.filterwarnings("ignore")
def test_names_and_birth_dates_reach_no_output(two_folders_of_one_patient, tmp_path, capfd):
    cut = two_folders_of_one_patient / "B" / "x3" / "a.dcm"
    cut.write_bytes(cut.read_bytes()[:-100])
    found = inspect(two_folders_of_one_patient, out=tmp_path / "out", cache=tmp_path / "cache")
    written = [path for folder in ("out", "cache") for path in (tmp_path / folder).rglob("*.*")]
    text = f"{found}{capfd.readouterr()}".encode() + b"".join(path.read_bytes() for path in written)
    assert {"unreadable", "header_patients"} <= {finding.kind for finding in found.findings}
    assert NAME[2:].encode() not in text and BORN.encode() not in text


def test_a_damaged_file_is_a_finding_also_where_only_headers_tell_the_patient(tmp_path):
    for seed, name in enumerate(["A/a.dcm", "A/b.dcm", "B/c.dcm"]):
        write_dicom(tmp_path / "data" / name, volume(seed), str(seed))
    (tmp_path / "data" / "A" / "b.dcm").write_bytes(b"half a download")
    found = inspect(tmp_path / "data")
    assert (found.patients, found.findings[0].cases[0][0]) == (2, "A/b.dcm")


@pytest.mark.parametrize(
    "tags", [{"BurnedInAnnotation": "YES"}, {"SOPClassUID": pydicom.uid.EncapsulatedPDFStorage}]
)
def test_a_printed_report_is_no_scan(tmp_path, tags):
    write_dicom(tmp_path / "report.dcm", volume()[0])
    changed(tmp_path / "report.dcm", **tags)
    assert read_header(tmp_path / "report.dcm").frames == 0
