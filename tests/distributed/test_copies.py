from types import SimpleNamespace

import pytest

from hctnet_ray.distributed import copies


@pytest.fixture
def reads(monkeypatch):
    """Stands in for the tasks on the driver's node, and lists the chunks that they were asked for."""
    asked = []
    task = SimpleNamespace(remote=lambda path, index: (asked.append(index), copies._read(path, index))[1])
    task.options = lambda **_: task
    monkeypatch.setattr(copies, "ray", SimpleNamespace(remote=lambda _: task, get=lambda chunk: chunk))
    monkeypatch.setattr(copies, "CHUNK", 10)
    return asked


@pytest.mark.parametrize("size", [0, 9, 10, 50, 57])
def test_a_file_is_copied_whole_and_once_and_again_if_damaged(reads, tmp_path, size):
    (source := tmp_path / "store.npy").write_bytes(bytes(range(size)))

    def copy():
        return copies.copy_of("a" * 56, tmp_path / "cache", tmp_path, [source], "content") / source.name

    assert copy().read_bytes() == source.read_bytes()
    reads.clear()
    copy().write_bytes(b"torn")
    assert reads == []
    assert copy().read_bytes() == source.read_bytes()
