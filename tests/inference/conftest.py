import shutil

import pytest

from hctnet_ray import cross_validate
from hctnet_ray.data.phantoms import write_phantoms


@pytest.fixture(scope="session")
def options(tiny):
    settings = tiny["settings"] | {"input.height": 48, "input.width": 128, "train.batch_size": 8}
    return tiny | {"epochs": 10, "settings": settings, "quiet": True}


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    return write_phantoms(tmp_path_factory.mktemp("scans"), 24, 2, (96, 160))


@pytest.fixture(scope="session")
def study(without_ray, scans, options, tmp_path_factory):
    """An HCTNet that has learned the phantoms."""
    with without_ray():
        return cross_validate(scans, tmp_path_factory.mktemp("study"), **options)


@pytest.fixture(scope="session")
def others(tmp_path_factory):
    """Other synthetic eyes, under ids that the study also has."""
    return write_phantoms(tmp_path_factory.mktemp("others"), 4, 2, (96, 160), seed=1)


@pytest.fixture
def moved(study, tmp_path):
    return shutil.copytree(study.folder / "models" / "hctnet", tmp_path / "moved")
