import os
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from hctnet_ray.config.data import DataSettings, SplitSettings
from hctnet_ray.data import duplicates, findings, phantoms, scans
from hctnet_ray.data.audit import audit
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.data.likeness import Likeness, likeness
from hctnet_ray.data.splits import make_splits
from hctnet_ray.errors import InputError


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """Synthetic: A/p0..p5 and B/p6..p11, each with two slices of one anatomy under their own speckle."""
    folder, rng = tmp_path_factory.mktemp("template"), np.random.default_rng(0)
    for patient in range(12):
        (home := folder / "AB"[patient // 6] / f"p{patient}").mkdir(parents=True)
        anatomy = cv2.GaussianBlur(phantoms.draw("FLUID", rng, size=(256, 320))[0], None, 3)
        for name in "ab":
            speckled = anatomy * rng.gamma(12, 1 / 12, (256, 320))
            Image.fromarray(speckled.clip(0, 255).astype(np.uint8)).save(
                home / f"{name}.png", compress_level=0
            )
    return folder


@pytest.fixture
def data(template, tmp_path):
    return shutil.copytree(template, tmp_path / "data")


def run(data, **settings):
    return audit(find_dataset(data), DataSettings(**settings), data.parent / "cache")


def cases(result):
    return {finding.kind: finding.cases for finding in result.findings}


def test_clean_data_has_no_finding_and_neighbouring_slices_are_no_copies(data):
    result = run(data)
    result.require_usable()
    assert result.findings == ()
    assert result.dataset.table["group"].tolist() == result.dataset.table["patient"].tolist()


def test_all_unreadable_files_stop_a_study_at_once_unless_skipped(data):
    (data / "A/p0/a.png").write_bytes((data / "A/p0/a.png").read_bytes()[:9000])
    (data / "A/p1/a.png").write_bytes(b"")
    (data / "B/p6/b.png").write_text("<html>")
    with pytest.raises(
        InputError, match=r"(?s)skip_unreadable.*truncated.*p1/a.png is empty.*p6/b.png is not"
    ):
        run(data).require_usable()
    result = run(data, skip_unreadable=True)
    result.require_usable()
    assert result.skipped == ("A/p0/a.png", "A/p1/a.png", "B/p6/b.png")
    assert result.dataset.table.index.tolist() == list(range(21))
    assert "3 scans (A 2, B 1)" in result.dataset.notes[-1]


def test_skipping_every_scan_still_stops(data):
    for path in data.rglob("*.png"):
        path.write_bytes(b"")
    with pytest.raises(InputError, match="24 scans cannot be read"):
        run(data, skip_unreadable=True).require_usable()


def test_patients_linked_by_a_chain_of_copies_have_one_role(data):
    shutil.copy(data / "A/p0/a.png", data / "A/p1/c.png")
    Image.open(data / "A/p1/a.png").save(data / "A/p2/c.jpg", quality=50)
    Image.open(data / "A/p2/b.png").resize((160, 128)).convert("RGB").save(data / "B/p6/c.bmp")
    result = run(data)
    assert cases(result) == {
        "identical": (("A/p0/a.png", "A/p1/c.png"),),
        "re_encoded": (("A/p1/a.png", "A/p2/c.jpg"), ("A/p2/b.png", "B/p6/c.bmp")),
        "conflicting_labels": (("A/p2/b.png", "B/p6/c.bmp"),),
        "shared_scans": (("p0", "p1", "p2", "p6"),),
    }
    assert not any("p0" in finding.summary + finding.advice for finding in result.findings)
    frame = make_splits(result.dataset, SplitSettings(folds=3), seed=0).frame(result.dataset)
    assert (
        len(frame[frame["patient"].isin(["p0", "p1", "p2", "p6"])].filter(like="fold").drop_duplicates()) == 1
    )


def test_many_encodings_of_one_scan_are_one_group_beside_its_neighbours(data):
    for quality in range(40, 100, 5):
        Image.open(data / "A/p0/a.png").save(data / f"A/p0/{quality}.jpg", quality=quality)
    assert [len(case) for case in cases(run(data))["re_encoded"]] == [13]


def test_blank_frames_are_listed_and_join_nobody(data):
    for patient in ("A/p0", "B/p6"):
        Image.new("L", (320, 256)).save(data / patient / "c.png")
    assert cases(run(data)) == {"blank": (("A/p0/c.png",), ("B/p6/c.png",))}


def test_patients_on_both_sides_of_a_supplied_split_are_found(data, tmp_path):
    shutil.move(data, tmp_path / "split" / "train")
    for folder, source in (("A/p0", "A/p0/a.png"), ("B/p99", "B/p6/a.png")):
        (home := tmp_path / "split" / "test" / folder).mkdir(parents=True)
        (shutil.move if folder == "A/p0" else shutil.copy)(tmp_path / "split" / "train" / source, home)
    assert cases(run(tmp_path / "split"))["supplied_split"] == (("p0",), ("p6", "p99"))


def test_a_size_or_format_that_tells_the_class_is_found(data):
    for path in sorted(data.glob("B/*/*.png")):
        Image.open(path).crop((0, 0, 300, 256)).save(path.with_suffix(".bmp"))
        path.unlink()
    assert list(cases(run(data))) == ["size_shortcut", "format_shortcut"]


def test_sizes_that_are_all_different_are_a_shortcut_only_if_they_follow_the_class():
    rng = np.random.default_rng(0)
    patients = pd.DataFrame({"group": range(200), "label": ["A", "B"] * 100, "height": 496})
    table = patients.assign(width=rng.integers(400, 800, 200)).loc[np.arange(200).repeat(30)].reset_index()
    assert findings.size_shortcut(table) is None
    assert findings.size_shortcut(table.assign(width=table["width"] + 200 * (table["label"] == "B")))


def test_a_second_pass_reads_only_what_changed_even_if_its_size_and_time_did_not(data, monkeypatch):
    Image.open(data / "A/p1/a.png").save(data / "A/p2/c.jpg")
    first, read, read_frames = run(data), [], scans.read_frames
    monkeypatch.setattr(scans, "read_frames", lambda path: read.append(path) or read_frames(path))
    second = run(data)
    assert read == [] and second.findings == first.findings
    pd.testing.assert_frame_equal(second.dataset.table, first.dataset.table)
    changed = data / "A/p0/a.png"
    before = changed.stat()
    changed.write_bytes((data / "A/p3/a.png").read_bytes())
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cases(run(data))["identical"] == (("A/p0/a.png", "A/p3/a.png"),)
    assert read == [changed] and changed.stat().st_size == before.st_size


def test_a_torn_memory_is_made_again(data):
    first = run(data)
    for path in (data.parent / "cache").rglob("*.parquet"):
        path.write_bytes(path.read_bytes()[:500] + bytes(1500) + path.read_bytes()[2000:])
    pd.testing.assert_frame_equal(run(data).dataset.table, first.dataset.table)


def test_the_search_finds_planted_pairs_and_a_crowd_costs_no_square():
    rng = np.random.default_rng(0)
    signatures = rng.integers(0, 256, (6000, 128), np.uint8)
    signatures[:200] = signatures[200:400] ^ np.packbits(rng.random((200, 1024)) < 0.06, axis=1)
    signatures[5000:] = signatures[5000]
    pairs, _ = duplicates.look_alikes(signatures)
    assert pairs[pairs[:, 0] < 5000].tolist() == [[row, row + 200] for row in range(200)]
    assert len(pairs) < 10 * 1000


def test_real_data_has_17_groups_of_identical_files_and_a_size_shortcut(real_data, tmp_path):
    found = {f.kind: f for f in audit(find_dataset(real_data / "kermany"), DataSettings(), tmp_path).findings}
    assert (len(found["identical"].cases), len(found["re_encoded"].cases)) == (17, 4)
    assert "512×512 scans are DME" in found["size_shortcut"].summary


@pytest.mark.parametrize("eye", ["DME/DME-269181", "NORMAL/NORMAL-2131138", "NORMAL/NORMAL-33350"])
def test_the_most_alike_real_slices_are_no_copies_but_their_re_encodings_are(real_data, tmp_path, eye):
    a, b = (scans.read_scan(real_data / "kermany", f"{eye}-{index}.jpeg") for index in (1, 2))
    Image.fromarray(a).resize((224, 224)).save(tmp_path / "a.jpg", quality=60)
    assert likeness(a, scans.read_scan(tmp_path, "a.jpg")) == Likeness.COPY
    assert likeness(a, b) == Likeness.DIFFERENT


@pytest.mark.parametrize(("second", "groups"), [("p0", []), ("p1", [(("p0", "p1"),)])])
def test_real_slices_that_share_speckle_are_no_copies_but_join_two_patients(
    real_data, tmp_path, second, groups
):
    for index, patient in ((2, "p0"), (3, second)):
        (home := tmp_path / "data" / "CNV" / patient).mkdir(parents=True, exist_ok=True)
        shutil.copy(real_data / "kermany" / "CNV" / f"CNV-9910852-{index}.jpeg", home / f"{index}.jpeg")
    dataset = find_dataset(tmp_path / "data", labelled=False)
    dataset.table["patient"] = ["p0", second]
    found = cases(audit(dataset, DataSettings(), tmp_path))
    assert list(found.values())[-1:] == groups
