"""Brings files from the driver's node to a worker's, once for each node."""

import shutil
import zlib
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path

import ray
from filelock import FileLock
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hctnet_ray.data.cache import cache_folder, cache_section
from hctnet_ray.files import checksum, fingerprint, read_json, write_json

CHUNK = 2**24
AHEAD = 3


def copy_of(node: str, cache: Path | None, root: Path, files: Collection[Path], content: str) -> Path:
    """The folder here that stands for `root` on `node`, with these of its files. `content` names them."""
    names = sorted(file.relative_to(root).as_posix() for file in files)
    folder = cache_section(cache_folder(cache), "copies") / fingerprint(content, names)
    record = folder / ".checksums.json"
    with FileLock(folder.with_suffix(".lock")):  # the node's other workers wait, and then find it here
        try:
            if read_json(record) == {name: checksum(folder / name) for name in names}:
                return folder
        except (OSError, ValueError):
            pass
        shutil.rmtree(folder, ignore_errors=True)
        write_json(record, {name: _fetch(node, root / name, folder / name) for name in names})
    return folder


def _fetch(node: str, source: Path, target: Path) -> int:
    """Returns the checksum of what was sent."""
    target.parent.mkdir(parents=True, exist_ok=True)
    total = 0
    with target.open("wb") as file:
        for chunk in _chunks(node, source):
            file.write(chunk)
            total = zlib.crc32(chunk, total)
    return total


def _chunks(node: str, path: Path) -> Iterator[bytes]:
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    read = ray.remote(_read).options(num_cpus=0, scheduling_strategy=there)
    coming, asked = deque([read.remote(path, 0)]), 1
    while len(chunk := ray.get(coming.popleft())) == CHUNK:
        while len(coming) < AHEAD:
            coming.append(read.remote(path, asked))
            asked += 1
        yield chunk
    yield chunk


def _read(path: Path, index: int) -> bytes:
    with path.open("rb") as file:
        file.seek(index * CHUNK)
        return file.read(CHUNK)
