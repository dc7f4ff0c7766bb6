import itertools
import shutil

import pytest
from PIL import Image

from hctnet_ray.config.entry import Entry
from hctnet_ray.errors import InputError
from hctnet_ray.methods.architectures import build_network
from hctnet_ray.runs.start import find_start


@pytest.fixture
def names(planned, phantom_folder, tiny, tmp_path):
    def fingerprints(data=phantom_folder, settings=(), **options):
        options = tiny | options | {"settings": tiny["settings"] | dict(settings)}
        return [run.fingerprint for run in planned(data, tmp_path / "study", **options)]

    return fingerprints


def test_paths_resources_and_other_entries_are_no_part_of_a_runs_identity(names, phantom_folder, tmp_path):
    moved = shutil.copytree(phantom_folder, tmp_path / "moved")
    assert names(moved, {"resources.cpus_per_run": 2}, methods="hctnet,vit", repeats=2)[:3] == names()


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"epochs": 3}, {"settings": {"train.lr": 0.5}}, {"methods": "vit"}]
)
def test_another_setting_is_another_run(names, change):
    assert not set(names(**change)) & set(names())


def test_another_scan_is_another_run(names, phantom_folder, tmp_path):
    changed = shutil.copytree(phantom_folder, tmp_path / "changed")
    path = min(changed.rglob("*.png"))
    Image.open(path).point(lambda level: level // 2).save(path)
    assert not set(names(changed)) & set(names())


def test_a_users_network_is_known_by_all_the_source_that_it_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_nets.py").write_text("import torch\nfrom my_blocks import WIDTH\n")
    (tmp_path / "my_blocks.py").write_text("WIDTH = 1\n")
    entry = Entry(label="mine", method="my_nets:build")
    first = find_start(entry).digest
    (tmp_path / "unrelated.py").write_text("")
    assert find_start(entry).digest == first
    (tmp_path / "my_blocks.py").write_text("WIDTH = 2\n")
    assert find_start(entry).digest != first


def test_a_users_network_is_known_by_the_weights_and_the_library_that_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (library := tmp_path / "elsewhere" / "lab_blocks").mkdir(parents=True)
    monkeypatch.syspath_prepend(library.parent)
    (tmp_path / "thin.py").write_text(
        "import json, torch\nfrom lab_blocks.stem import make\nSTART = 'w.pt'\n"
    )
    entry, digests = Entry(label="mine", method="thin:build"), set()
    for file, text in itertools.product((library / "stem.py", tmp_path / "w.pt"), ("make = 1", "make = 2")):
        file.write_text(text)
        digests.add(find_start(entry).digest)
    assert len(digests) == 4


def test_pretrained_weights_of_no_model_are_refused():
    with pytest.raises(InputError, match="timm has no pretrained model 'nope'"):
        find_start(Entry(label="nope", method="timm:nope", model={"pretrained": True}))


def test_a_module_that_is_not_there_is_named():
    with pytest.raises(InputError, match=r"Cannot import no\.such"):
        find_start(Entry(label="mine", method="no.such:build"))


def test_an_edited_network_is_imported_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    entry = Entry(label="mine", method="edited_net:build")
    for width in (3, 10):
        (tmp_path / "edited_net.py").write_text(
            f"import torch\nbuild = lambda n: torch.nn.Linear({width}, n)\n"
        )
        find_start(entry)
        assert build_network(entry, 2).in_features == width
