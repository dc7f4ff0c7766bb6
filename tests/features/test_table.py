import numpy as np
import pandas as pd
import pytest
from PIL import Image

from hctnet_ray.config.features import FeatureSettings
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.noise import Noise
from hctnet_ray.data.phantoms import draw
from hctnet_ray.data.vendor import Boundaries
from hctnet_ray.errors import InputError
from hctnet_ray.features import segmentation
from hctnet_ray.features import table as tables
from hctnet_ray.features.segmentation import ScanFiles, segment
from hctnet_ray.features.table import feature_path, feature_table

SCAN = draw("NORMAL", np.random.default_rng(0), (200, 80))[0]
THICKNESS = np.repeat([10, 15, 30, 50], [40, 20, 10, 10])


def goals_mask(thickness=THICKNESS):
    mask = np.full(SCAN.shape, 255, np.uint8)
    mask[70:85], mask[120:140] = 80, 160
    rows = np.arange(200)[:, None]
    mask[(rows >= 70 - thickness) & (rows < 70)] = 0
    return mask


def one_scan(folder, **columns):
    """A dataset of one scan. Columns given as arrays or images are saved as masks."""
    row = {}
    for name, value in ({"image": SCAN} | columns).items():
        row[name] = value if isinstance(value, str) else f"{name}.png"
        if not isinstance(value, str):
            (Image.fromarray(value) if isinstance(value, np.ndarray) else value).save(folder / row[name])
    return Dataset(folder, pd.DataFrame([row]))


def describe(dataset, cache=None, **settings):
    return feature_table(dataset, FeatureSettings(**settings), cache)


def test_thickness_is_in_pixels_and_says_so_until_a_pixel_size_is_given(tmp_path):
    dataset = one_scan(tmp_path, mask=goals_mask())
    pixels, microns = describe(dataset), describe(dataset, pixel_um=3.872)
    assert pixels.frame.loc[0, pixels.thickness_columns].to_dict() == {
        "rnfl_share_0_to_15_px": 0.5,
        "rnfl_share_15_to_30_px": 0.25,
        "rnfl_share_30_to_45_px": 0.125,
        "rnfl_share_from_45_px": 0.125,
        "rnfl_min_px": 10,
        "rnfl_max_px": 50,
        "rnfl_mean_px": 18.75,
    }
    assert "in pixels" in pixels.notes[0]
    assert microns.notes == ()
    assert all(name.endswith("_um") for name in microns.thickness_columns)
    expected = [0.5, 0.25, 0.125, 0.125, 38.72, 193.6, 72.6]
    assert microns.frame.loc[0, microns.thickness_columns].tolist() == pytest.approx(expected)


def test_black_padding_is_no_rnfl(tmp_path):
    mask = goals_mask()
    mask[:5], mask[-5:], mask[:, :4] = 0, 0, 0
    found = describe(one_scan(tmp_path, mask=mask)).frame.loc[0]
    assert (found["rnfl_max_px"], found["rnfl_mean_px"]) == (50, pytest.approx(THICKNESS[4:].mean()))


def test_a_mask_takes_the_pixel_size_of_a_file_that_was_not_segmented(tmp_path, monkeypatch):
    missing = np.full(80, np.nan)
    monkeypatch.setattr(segmentation, "read_boundaries", lambda *_: Boundaries(*[missing] * 3, 4.0))
    assert describe(one_scan(tmp_path, mask=goals_mask())).frame.loc[0, "rnfl_max_um"] == 200
    assert describe(one_scan(tmp_path)).thickness_columns == []


def test_gaps_are_left_out_and_never_count_as_zero(tmp_path):
    table = describe(one_scan(tmp_path, mask=goals_mask(np.where(THICKNESS == 10, 0, THICKNESS))))
    assert table.frame.loc[0, table.thickness_columns].tolist() == [0, 0.5, 0.25, 0.25, 15, 50, 27.5]
    assert any("gaps in 1 of 1" in note for note in table.notes)


@pytest.mark.parametrize("mask", [goals_mask(np.where(THICKNESS == 50, 50, 0)), np.full_like(SCAN, 255)])
def test_a_layer_that_is_hardly_traced_has_no_thickness(tmp_path, mask):
    table = describe(one_scan(tmp_path, mask=mask))
    assert table.frame.loc[0, table.thickness_columns].isna().tolist() == [True] * 7
    assert any("less than a quarter" in note for note in table.notes)


def test_the_retina_comes_from_the_best_segmentation_at_hand(tmp_path):
    def layers(**masks):
        files = ScanFiles(**one_scan(tmp_path, **masks).table.iloc[0])
        return segment(tmp_path, files, SCAN, FeatureSettings())

    assert layers(mask=goals_mask()).retina.sum(axis=0).tolist() == (THICKNESS + 50).tolist()
    no_choroid = np.where(goals_mask() == 160, 255, goals_mask()).astype(np.uint8)
    assert layers(mask=no_choroid).retina.sum(axis=0).tolist() == (THICKNESS + 15).tolist()
    assert layers(mask=goals_mask() != 0).source == "located"
    own = goals_mask() == 80
    np.testing.assert_array_equal(layers(mask=goals_mask(), retina_mask=own).retina, own)


def test_a_mask_means_the_same_however_it_was_saved(tmp_path):
    mask = goals_mask()
    expected = describe(one_scan(tmp_path, mask=mask)).frame
    indices = np.searchsorted([0, 80, 160, 255], mask).astype(np.uint8)
    grey, coloured = Image.fromarray(indices), Image.fromarray(indices)
    grey.putpalette(np.repeat([0, 80, 160, 255], 3).tolist())
    coloured.putpalette([255, 0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0])
    for saved, settings in [
        (Image.fromarray(mask).convert("RGBA"), {}),
        (grey, {}),
        (coloured, {"retina_values": "1", "choroid_values": "2"}),
        (mask.astype(np.uint16) + 1000, {"rnfl_values": 1000, "retina_values": 1080, "choroid_values": 1160}),
    ]:
        pd.testing.assert_frame_equal(describe(one_scan(tmp_path, mask=saved), **settings).frame, expected)


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ({"mask": goals_mask() == 0}, r"marks 91% .* holds \[0, 255\]"),
        ({"mask": goals_mask() // 2 + 1}, "marks 0%"),
        ({"mask": goals_mask()[::2]}, "is 80×100, but its scan is 80×200"),
        ({"mask": SCAN}, "different values"),
        ({"mask": "absent.png"}, "absent.png does not exist"),
        ({"mask": __file__}, "is not a whole"),
        ({"retina_mask": goals_mask()}, "its background"),
    ],
)
def test_a_mask_that_would_give_wrong_features_is_refused(tmp_path, masks, message):
    with pytest.raises(InputError, match=message):
        describe(one_scan(tmp_path, **masks))


def test_without_masks_thickness_is_left_out_and_a_note_says_so(tmp_path):
    table = describe(one_scan(tmp_path))
    assert table.thickness_columns == []
    assert table.frame.notna().all(axis=None)
    assert "thickness was left out" in table.notes[0]
    assert "located automatically" in table.notes[1]
    assert "No retina" in describe(one_scan(tmp_path, image=np.zeros_like(SCAN))).notes[1]


def test_the_cache_follows_content_and_not_names(tmp_path, monkeypatch):
    def table(settings=None, noise=None, **changes):
        dataset = one_scan(tmp_path, **({"mask": goals_mask(), "age": "60", "sex": "F"} | changes))
        return feature_table(dataset, settings or FeatureSettings(), tmp_path / "cache", noise=noise)

    first, noisy = table(), table(noise=Noise(psnr=20, sigma=25, seed=0))
    others = [
        table(mask=goals_mask(THICKNESS + 1)),
        table(retina_mask=goals_mask() == 80),
        table(image=SCAN // 2),
        table(age="61"),
        table(sex="M"),
        table(FeatureSettings(demographics=False)),
        table(noise=Noise(psnr=20, sigma=25, seed=1)),
        noisy,
    ]
    assert len({first.key, *(other.key for other in others)}) == 9
    assert not any(other.frame.equals(first.frame) for other in others)
    assert noisy.frame["rnfl_mean_px"].equals(first.frame["rnfl_mean_px"])

    monkeypatch.setattr(tables, "_compute", None)
    Image.fromarray(SCAN).save(tmp_path / "renamed.png")
    again = table(image="renamed.png")
    assert (again.path, again.notes) == (first.path, first.notes)
    pd.testing.assert_frame_equal(again.frame, first.frame)


def test_a_damaged_cache_file_is_made_again(tmp_path):
    planned = feature_path(one_scan(tmp_path), FeatureSettings(), tmp_path)
    assert not planned.exists()
    first = describe(one_scan(tmp_path), tmp_path)
    assert first.path == planned
    first.path.write_bytes(first.path.read_bytes()[:100])
    pd.testing.assert_frame_equal(describe(one_scan(tmp_path), tmp_path).frame, first.frame)


def test_a_mask_of_several_pages_needs_its_page_named(tmp_path):
    first, second = (Image.fromarray(goals_mask(THICKNESS + more)) for more in (0, 1))
    first.save(tmp_path / "masks.tif", save_all=True, append_images=[second])
    assert describe(one_scan(tmp_path, mask="masks.tif#1")).frame["rnfl_min_px"].item() == 11
    with pytest.raises(InputError, match="name one by adding #0 to #1"):
        describe(one_scan(tmp_path, mask="masks.tif"))


def test_several_processes_give_the_rows_of_one_in_order(tmp_path, monkeypatch):
    for number in range(4):
        Image.fromarray(SCAN // (number + 1)).save(tmp_path / f"{number}.png")
    Image.fromarray(goals_mask()).save(tmp_path / "mask.png")
    rows = {"image": [f"{number}.png" for number in range(4)], "mask": ["", "mask.png", None, ""]}
    dataset, done = Dataset(tmp_path, pd.DataFrame(rows)), []
    alone = describe(dataset).frame
    monkeypatch.setattr("hctnet_ray.data.cores.SCANS_PER_PROCESS", 2)
    pd.testing.assert_frame_equal(
        feature_table(dataset, FeatureSettings(), None, progress=done.append).frame, alone
    )
    assert sum(done) == 4
    assert alone["rnfl_mean_px"].notna().tolist() == [False, True, False, False]


def test_the_real_circle_scan_has_its_known_thickness(real_data):
    table = describe(Dataset(real_data / "circle", pd.DataFrame({"image": ["circle-scan.vol"]})))
    *shares, least, most, mean = table.frame.loc[0, table.thickness_columns]
    assert np.multiply(shares, 768) == pytest.approx([193, 409, 161, 5])
    assert (least / 3.872, most / 3.872) == pytest.approx((9.84, 45.76), abs=0.01)
    assert mean == table.frame.loc[0, "rnfl_mean_um"] == pytest.approx(89.1, abs=0.05)
    assert table.frame.notna().all(axis=None)


def test_gaps_in_the_vendors_boundaries_are_left_out(tmp_path, monkeypatch):
    ilm, bm = np.full(80, 60.0), np.r_[np.full(70, 120.0), np.full(10, np.nan)]
    rnfl = np.repeat([np.nan, 60, 80], [10, 10, 60])
    monkeypatch.setattr(segmentation, "read_boundaries", lambda *_: Boundaries(ilm, rnfl, bm, 4.0))
    assert describe(one_scan(tmp_path), pixel_um=1).frame["rnfl_min_um"].item() == 80
    assert segment(tmp_path, ScanFiles("image.png"), SCAN, FeatureSettings()).retina.sum() == 70 * 60


def test_microns_and_pixels_are_never_mixed(real_data, tmp_path):
    (tmp_path / "circle.vol").write_bytes((real_data / "circle/circle-scan.vol").read_bytes())
    one_scan(tmp_path, mask=goals_mask())
    dataset = Dataset(
        tmp_path, pd.DataFrame({"image": ["circle.vol", "image.png"], "mask": ["", "mask.png"]})
    )
    with pytest.raises(InputError, match=r"µm for circle\.vol but in pixels for image\.png"):
        describe(dataset)
    assert describe(dataset, pixel_um=2).frame["rnfl_mean_um"].tolist() == pytest.approx(
        [89.1, 37.5], abs=0.05
    )
