import io
import json

import numpy as np
import pytest
from PIL import Image
from rich.console import Console

from hctnet_ray.config.data import DataSettings, SplitSettings
from hctnet_ray.data import inspection, phantoms
from hctnet_ray.errors import InputError
from hctnet_ray.reporting.inspection import show_inspection
from hctnet_ray.study.inspect import inspect


@pytest.fixture
def data(tmp_path):
    return phantoms.write_phantoms(
        tmp_path / "data", patients_per_class=2, scans_per_patient=2, size=(96, 128)
    )


def shown(found):
    console = Console(file=io.StringIO(), width=200)
    show_inspection(found, console)
    return console.file.getvalue()


def test_it_counts_scans_and_patients_and_draws_before_and_after(data, tmp_path):
    found = inspect(data, out=tmp_path / "out")
    saved = json.loads((tmp_path / "out" / "inspection.json").read_bytes())
    assert saved == found.to_json()
    assert (saved["images"], saved["patients"], saved["sizes"]) == (12, 6, {"128×96": 12})
    assert saved["classes"] == dict.fromkeys(phantoms.CLASSES, 4)
    assert saved["class_patients"] == dict.fromkeys(phantoms.CLASSES, 2)
    sheet = np.asarray(Image.open(found.contact_sheet))
    before, after = sheet[70:225, 10:240], sheet[235:325, 10:240]
    assert before.mean() < after.mean() < 200  # the crop leaves out the dark surroundings
    assert shown(found).startswith("Synthetic data. 12 scans of 6 patients.")


def test_findings_are_listed_as_text_and_never_raised(data):
    patient = next(data.glob("NORMAL/*"))
    (patient / "[bold]cut\x1b.png").write_bytes(b"no image")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 128), np.uint8)).save(
        patient / "noise.png"
    )
    found = inspect(data)
    assert not found.usable and found.contact_sheet.exists()
    assert {f.kind: f.cases for f in found.findings}["no_retina"] == ((f"NORMAL/{patient.name}/noise.png",),)
    assert "[bold]cut .png is not a whole" in shown(found) and "A study would stop." in shown(found)


def test_scans_without_patients_or_labels_are_still_counted_and_checked(data, tmp_path):
    flat = tmp_path / "flat"
    for number, path in enumerate(sorted(data.rglob("*.png"))):
        (flat / path.parts[-3]).mkdir(parents=True, exist_ok=True)
        path.rename(flat / path.parts[-3] / f"{number}.png")
    (flat / "NORMAL/cut.png").write_bytes(b"")
    found = inspect(flat)
    assert (found.images, found.patients, found.classes) == (12, None, dict.fromkeys(phantoms.CLASSES, 4))
    assert [finding.kind for finding in found.findings] == ["unknown_patients", "unreadable"]
    assert not found.usable and "--set data.patient=scan" in shown(found)
    (flat / "scans.csv").write_text("image,label\nNORMAL/11.png,\n")
    found = inspect(flat / "scans.csv", settings=DataSettings(patient="scan"))
    assert (found.classes, [f.kind for f in found.findings]) == ({"(no label)": 1}, ["unknown_labels"])


def test_data_is_usable_only_if_it_can_be_split(data, phantom_folder):
    assert inspect(phantom_folder).usable
    few = inspect(data)
    assert not few.usable and "too few patients" in shown(few)
    scans = sorted(path.relative_to(data) for path in data.rglob("*.png"))
    rows = [f"{scan},{('train', 'test')[number % 2]}" for number, scan in enumerate(scans)]
    (data / "folds.csv").write_text("\n".join(["image,fold", *rows]))
    assert "Your folds leak" in shown(inspect(data, split=SplitSettings(table=".\\folds.csv")))


def test_data_that_is_all_unreadable_is_still_reported(data):
    for path in data.rglob("*.png"):
        path.write_bytes(b"")
    found = inspect(data)
    assert found.to_json()["images"] == 0 and "12 scans cannot be read" in shown(found)


def test_a_second_inspection_does_not_look_for_retinas_again(data, monkeypatch):
    first = inspect(data)
    monkeypatch.delattr(inspection, "read_scan")
    assert inspect(data) == first


def test_in_large_data_the_retina_is_looked_for_in_a_sample(data, monkeypatch):
    rng = np.random.default_rng(0)
    for path in sorted(data.rglob("*.png")):
        Image.fromarray(rng.integers(0, 256, (96, 128), np.uint8)).save(path)
    monkeypatch.setattr(inspection, "MOST_TRACED", 5)
    found = inspect(data)
    assert found.images == 12
    assert "a sample of 5 scans" in shown(found) and "No retina was found in 5 of 5 scans." in shown(found)


def test_the_sheet_is_not_written_among_the_scans(data):
    with pytest.raises(InputError, match="taken for a scan"):
        inspect(data, out=data / "NORMAL")
