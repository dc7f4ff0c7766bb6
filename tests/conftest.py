import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HCTNET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder with `kermany/`, `circle/` and `kermany-v3-names.txt.gz`."""
    if not (folder := os.environ.get("HCTNET_TEST_DATA")):
        pytest.skip("needs real scans: set HCTNET_TEST_DATA")
    return Path(folder)
