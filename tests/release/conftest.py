import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Synthetic scans, and the studies that the first release stored of them."""
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder
