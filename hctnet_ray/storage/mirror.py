"""A folder in the cache that stands for a remote one."""

import os
import shutil
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from hctnet_ray.data.cache import cache_folder, cache_section
from hctnet_ray.errors import StudyError
from hctnet_ray.files import fingerprint
from hctnet_ray.storage.remote import Remote

TRANSFERS = 8
LARGE = 2**20  # smaller files are always fetched: S3 keeps times to the second, which may hide a change
LAST = "run.json"  # it says that a run is finished, so it travels after the run's other files


class Mirror:
    """It sends and deletes only what changed here, so several can write to one remote folder."""

    def __init__(self, remote: Remote, purpose: str, cache: Path | None = None) -> None:
        self.remote = remote
        key = fingerprint(remote.path, remote.server, remote.endpoint, purpose)
        self.root = cache_section(cache_folder(cache), "mirrors") / key
        self.folder = self.root / remote.name  # a model is known by its folder's name
        self.lock = FileLock(self.root.with_suffix(".lock"))
        self.taken_over = threading.Event()  # by another command, once the lease on the remote was lost
        self._stamps: dict[str, tuple[int, int, int]] = {}  # of each file when it was last in step
        self._busy = threading.RLock()

    def pull(self, part: Path | None = None, wanted: Callable[[str], bool] = lambda name: True) -> None:
        """Make `part`, a folder inside this one, equal the remote's, as far as its files are `wanted`."""
        part = part or self.folder
        prefix = "".join(f"{name}/" for name in part.relative_to(self.folder).parts)
        with self._busy:
            there = {prefix + name: info for name, info in (self.remote / prefix).files().items()}
            here = self._files(part)
            for name in filter(wanted, here.keys() - there.keys()):
                (self.folder / name).unlink()
                self._stamps.pop(name, None)
                for parent in Path(name).parents[:-1]:
                    with suppress(OSError):  # an empty folder would pass for a model
                        (self.folder / parent).rmdir()

            def fetch(name: str) -> None:
                path, info = self.folder / name, there[name]
                if info.size < LARGE or here.get(name, ())[:2] != (info.size, info.mtime_ns):
                    (self.remote / name).download(path)
                    os.utime(path, ns=(info.mtime_ns, info.mtime_ns))
                self._stamps[name] = _stamp(path)

            _transfer(fetch, (name for name in there if wanted(name) and not _is_hidden(name)))

    def push(self) -> None:
        with self._busy:
            here = self._files(self.folder)

            def send(name: str) -> None:
                with suppress(FileNotFoundError):  # deleted since it was listed
                    (self.remote / name).upload(self.folder / name)
                    self._stamps[name] = here[name]

            _transfer(send, (name for name in here if here[name] != self._stamps.get(name)))
            for name in self._stamps.keys() - here.keys():
                (self.remote / name).delete()
                del self._stamps[name]

    def require_ours(self) -> None:
        if self.taken_over.is_set():
            raise StudyError(f"Another command took over {self.remote} while this one could not reach it.")

    def empty(self) -> None:
        """Here only."""
        with self._busy:
            shutil.rmtree(self.folder, ignore_errors=True)
            self._stamps.clear()

    def remove(self, part: Path) -> None:
        """From the remote, whoever wrote it."""
        folder = self.remote / part.relative_to(self.folder).as_posix()
        for name in folder.files():
            (folder / name).delete()

    def _files(self, part: Path) -> dict[str, tuple[int, int, int]]:
        stamps = {}
        for folder, _, names in os.walk(part):
            for path in (Path(folder, name) for name in names):
                if not _is_hidden(name := path.relative_to(self.folder).as_posix()):
                    with suppress(FileNotFoundError):
                        stamps[name] = _stamp(path)
        return stamps


def local_file(place: str | Path) -> Path:
    """The file itself, or a copy of a remote one."""
    if not (remote := Remote.of(place)):
        return Path(place).expanduser()
    path = Mirror(remote, "file").folder
    with remote.reaching():
        remote.download(path)
    return path


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ino


def _is_hidden(name: str) -> bool:
    """Locks, and files that are still being written."""
    return any(part.startswith(".") for part in name.split("/"))


def _transfer(move: Callable[[str], None], names: Iterable[str]) -> None:
    listed = list(names)
    with ThreadPoolExecutor(TRANSFERS) as pool:
        for last in (False, True):
            list(pool.map(move, [name for name in listed if name.endswith(LAST) == last]))
