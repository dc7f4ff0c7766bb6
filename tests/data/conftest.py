import pytest

from hctnet_ray.config.data import DataSettings
from hctnet_ray.data.discovery import find_dataset


@pytest.fixture
def lay():
    """Writes files that are no images, since discovery does not open them."""

    def write(root, files, under=""):
        for file in files:
            path = root / under / file
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(file)
        return root

    return write


@pytest.fixture
def table():
    def write(root, text):
        (root / "scans.csv").write_text(text)
        return root / "scans.csv"

    return write


@pytest.fixture
def find():
    def dataset(source, labelled=True, **chosen):
        return find_dataset(source, DataSettings(**chosen), labelled=labelled)

    return dataset


@pytest.fixture
def cells():
    """A dataset's rows as tuples, by default of patient and label."""

    def rows(dataset, *columns):
        return list(dataset.table[list(columns or ("patient", "label"))].itertuples(index=False, name=None))

    return rows
