import resource
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import tifffile
from filelock import FileLock
from PIL import Image

from hctnet_ray.config.data import DataSettings
from hctnet_ray.config.input import InputSettings
from hctnet_ray.data import dali, phantoms, store
from hctnet_ray.data.audit import audit
from hctnet_ray.data.cache import cache_folder, clear_cache, list_cache
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.data.noise import Noise, calibrate
from hctnet_ray.data.scans import read_scan
from hctnet_ray.data.store import build_store, store_key
from hctnet_ray.errors import InputError
from hctnet_ray.preprocessing import prepare

SMALL = InputSettings(height=40, width=56)


def audited(folder):
    return audit(find_dataset(folder, labelled=False), DataSettings(), cache_folder()).dataset


def without_dali(dataset, settings, noise=None):
    scans = [read_scan(dataset.root, image) for image in dataset.table["image"]]
    scans = map(noise.add, scans, dataset.table["digest"]) if noise else scans
    return np.stack([prepare(scan, settings.height, settings.width, settings.crop)[0] for scan in scans])


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Synthetic scans in the forms that decoders disagree about, and one without a retina."""
    folder, rng = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0)

    def scan(width=160):
        return phantoms.draw("NORMAL", rng, size=(128, width))[0]

    turned = Image.Exif()
    turned[274] = 3
    for index, suffix in enumerate(["jpg", "png", "bmp", "tif"]):
        Image.fromarray(scan(130 + 77 * index)).save(folder / f"plain.{suffix}")
        for mode in ("RGB",) if suffix == "jpg" else ("RGB", "RGBA", "P"):
            Image.fromarray(scan()).convert(mode).save(folder / f"{mode}.{suffix}")
        Image.fromarray(np.dstack([scan(), scan(), scan()])).save(folder / f"colour.{suffix}")
        Image.fromarray(scan()).save(folder / f"turned.{suffix}", exif=turned)
    cv2.imwrite(folder / "twelve.png", scan().astype(np.uint16) << 4)
    cv2.imwrite(folder / "twelve colour.tif", np.dstack([scan().astype(np.uint16) << 4] * 3))
    tifffile.imwrite(folder / "inverted.tif", 255 - scan(), photometric="miniswhite")
    tifffile.imwrite(folder / "volume.tif", np.stack([scan(), scan()]))
    Image.new("L", (160, 128)).save(folder / "A blank.png")
    return audited(folder)


@pytest.mark.parametrize("installed", [True, False])
@pytest.mark.parametrize(
    ("settings", "noise"),
    [(SMALL, None), (InputSettings(crop="retina", height=32, width=64), None), (SMALL, Noise(27, 12.0, 1))],
    ids=["whole", "cropped", "noisy"],
)
def test_the_store_is_exactly_what_prediction_sees(mixed, tmp_path, monkeypatch, installed, settings, noise):
    if not installed:
        monkeypatch.setattr(dali, "installed", lambda: False)
    done = []
    built = build_store(mixed, settings, tmp_path, noise=noise, progress=done.append)
    assert np.array_equal(built.open(), without_dali(mixed, settings, noise))
    assert not built.open().flags.writeable and sum(done) == len(mixed)
    assert built.uncropped == ((0,) if settings.crop == "retina" else ())
    assert build_store(mixed, settings, tmp_path, noise=noise) == built


@pytest.mark.skipif(not dali.installed(), reason="DALI is for Linux")
@pytest.mark.parametrize("size", [(224, 224), (64, 80), (17, 301), (128, 130)])
def test_dali_alone_equals_the_stand_in_bit_for_bit(mixed, tmp_path, monkeypatch, size):
    plain = replace(mixed, table=mixed.table[mixed.table["image"].str.match(r"plain|RGB\.")])
    settings = InputSettings(height=size[0], width=size[1])
    monkeypatch.delattr(store, "read_scan")
    assert np.array_equal(build_store(plain, settings, tmp_path).open(), without_dali(plain, settings))


@pytest.mark.skipif(not dali.installed(), reason="DALI is for Linux")
def test_dali_goes_on_after_a_file_that_it_refuses(mixed, tmp_path):
    (tmp_path / "bad.png").write_bytes(b"no image")
    decoder = dali.Decoder(2, None, gpu=False)
    assert decoder([tmp_path / "bad.png"]) is None
    assert np.array_equal(decoder([mixed.root / "plain.png"])[0][0], read_scan(mixed.root, "plain.png"))


def test_real_scans_are_stored_exactly_as_prediction_sees_them(real_data, tmp_path):
    dataset = find_dataset(real_data / "kermany")
    dataset = replace(dataset, table=dataset.table[::40].reset_index(drop=True))
    dataset = audit(dataset, DataSettings(), tmp_path).dataset
    stored = build_store(dataset, InputSettings(), tmp_path).open()
    assert np.array_equal(stored, without_dali(dataset, InputSettings()))


def test_the_key_follows_content_and_preprocessing_not_paths(mixed, tmp_path):
    moved = shutil.copytree(mixed.root, tmp_path / "moved")
    assert store_key(audited(moved), SMALL) == store_key(mixed, SMALL)
    Image.new("L", (160, 128), 1).save(moved / "A blank.png")
    keys = [store_key(audited(moved), SMALL), store_key(mixed, SMALL, gpu=True)]
    keys += [store_key(mixed, SMALL, noise) for noise in (None, Noise(27, 12, 0), Noise(27, 12, 1))]
    keys += [store_key(mixed, SMALL.model_copy(update=new)) for new in ({"crop": "retina"}, {"width": 57})]
    assert len(set(keys)) == len(keys)


def test_a_file_that_changed_since_the_audit_is_not_stored_under_the_old_key(mixed, tmp_path):
    dataset = audited(shutil.copytree(mixed.root, tmp_path / "data"))
    Image.new("L", (160, 128), 9).save(dataset.root / "plain.png")
    with pytest.raises(InputError, match=r"plain\.png changed"):
        build_store(dataset, SMALL, tmp_path)
    assert not list_cache(tmp_path)


@pytest.mark.parametrize("suffix", [".npy", ".json"])
@pytest.mark.parametrize(
    "tear", [lambda b: b[: len(b) // 2], lambda b: b[:-9] + b"\xff" + b[-8:], lambda b: b""]
)
def test_a_torn_store_is_rebuilt(mixed, tmp_path, suffix, tear):
    built = build_store(mixed, SMALL, tmp_path)
    expected, path = np.array(built.open()), built.path.with_suffix(suffix)
    path.write_bytes(tear(path.read_bytes()))
    assert built.is_intact() == (suffix == ".json")
    assert np.array_equal(build_store(mixed, SMALL, tmp_path).open(), expected)


def test_a_failed_write_is_a_clear_error_and_the_next_try_works(mixed, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot be written.*Make room"):
            build_store(mixed, SMALL, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list_cache(tmp_path)
    assert build_store(mixed, SMALL, tmp_path).is_intact()


def test_a_store_that_cannot_fit_is_refused_before_decoding(mixed, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(InputError, match="disk is full"):
        build_store(mixed, SMALL, tmp_path, progress=pytest.fail)


def test_clearing_spares_the_users_files_and_a_store_being_built(mixed, tmp_path):
    done, busy = (build_store(mixed, settings, tmp_path / "used") for settings in (SMALL, InputSettings()))
    cache = shutil.copytree(tmp_path / "used", tmp_path / "left")  # as by a process that has ended
    done, busy = (cache / "stores" / store.path.name for store in (done, busy))
    mine = [cache / "notes.json", done.with_name("mine.npy")]
    for path in mine:
        path.write_text("mine")
    assert [entry.path for entry in list_cache(cache)[:2]] == [busy, done]
    with FileLock(busy.with_suffix(".lock")):
        assert {entry.path.stem for entry in clear_cache(cache)} == {done.stem}
    assert not done.exists() and busy.exists() and all(path.exists() for path in mine)


def test_clearing_spares_a_store_that_a_running_study_built_or_found(mixed, tmp_path):
    built = build_store(mixed, SMALL, tmp_path / "built")
    found = build_store(mixed, SMALL, shutil.copytree(tmp_path / "built", tmp_path / "found"))
    assert clear_cache(tmp_path / "built") == clear_cache(tmp_path / "found") == []
    assert built.is_intact() and found.is_intact()


def test_the_cache_is_private_and_configurable(mixed, tmp_path, monkeypatch):
    monkeypatch.setenv("HCTNET_CACHE", str(tmp_path / "from environment"))
    assert (cache_folder().name, cache_folder(tmp_path / "given").name) == ("from environment", "given")
    tmp_path.chmod(0o755)
    folders = [cache_folder(), build_store(mixed, SMALL, tmp_path).path.parent]
    assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o700, 0o700]


@pytest.mark.parametrize("psnr", [12, 26.91, 52])
def test_noise_gives_the_asked_mean_psnr_with_clipping_and_rounding(mixed, psnr):
    noise, measured = calibrate(mixed, psnr, seed=3), []
    for image, digest in zip(mixed.table["image"], mixed.table["digest"], strict=True):
        scan = read_scan(mixed.root, image)
        measured.append(cv2.PSNR(scan, noise.add(scan, digest)))
    assert np.mean(measured) == pytest.approx(psnr, abs=0.05)


def test_a_scans_noise_depends_on_its_content_and_the_seed_not_its_row(mixed, tmp_path):
    def noisy(table, seed):
        dataset = replace(mixed, table=table)
        return build_store(dataset, SMALL, tmp_path, noise=calibrate(dataset, 27, seed)).open()

    assert np.array_equal(noisy(mixed.table, 0), noisy(mixed.table[::-1], 0)[::-1])
    assert not np.array_equal(noisy(mixed.table, 0), noisy(mixed.table, 1))


def test_an_unreachable_psnr_is_refused_with_the_range(mixed):
    with pytest.raises(InputError, match="Choose from"):
        calibrate(mixed, 1, seed=0)
