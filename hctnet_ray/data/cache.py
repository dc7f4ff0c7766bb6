"""The private folder that holds what can be made again: stores, audits, feature tables and copies."""

import fcntl
import os
import re
import shutil
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from hctnet_ray.errors import InputError

# The user may name a folder that holds other things, so only things named by a fingerprint, in these
# folders, are ever listed or cleared.
KINDS = ("stores", "audits", "features", "copies", "mirrors")
_OURS = re.compile(r"(\.[0-9a-f]{8}\.)?[0-9a-f]{20}(-[a-z0-9]+)?(\.(npy|partial|json|parquet|png))?")
_held: dict[Path, int] = {}


@dataclass(frozen=True)
class CacheEntry:
    kind: str
    path: Path
    bytes: int
    written: datetime


def cache_folder(configured: Path | None = None) -> Path:
    """`configured`, else HCTNET_CACHE, else the user's cache folder."""
    chosen = configured or os.environ.get("HCTNET_CACHE") or platformdirs.user_cache_path("hctnet")
    return _private(Path(chosen).expanduser().absolute())


def cache_section(cache: Path, kind: str) -> Path:
    """The folder for one of KINDS. It is private even where the cache is a folder that others can read."""
    return _private(cache / kind)


def list_cache(cache: Path) -> list[CacheEntry]:
    """The cache's entries, largest first."""
    entries = []
    for kind in KINDS:
        for path in (cache / kind).glob("*"):
            if _OURS.fullmatch(path.name):
                files = [file.stat() for file in (path, *path.rglob("*")) if file.is_file()]
                written = datetime.fromtimestamp(path.stat().st_mtime)
                entries.append(CacheEntry(kind, path, sum(file.st_size for file in files), written))
    return sorted(entries, key=lambda entry: -entry.bytes)


def hold(store: Path) -> None:
    """Keep `clear_cache` from deleting a store while this process lives. Call it with the store's lock."""
    if store in _held:  # it may have been rebuilt since
        os.close(_held.pop(store))
    _held[store] = os.open(store, os.O_RDONLY)
    fcntl.flock(_held[store], fcntl.LOCK_SH)


def clear_cache(cache: Path) -> list[CacheEntry]:
    """Delete the cache's entries, but for those being written and the stores in use, and return them."""
    cleared = []
    for entry in list_cache(cache):
        lock = entry.path.with_suffix(".lock")
        try:
            with FileLock(lock, timeout=0) if lock.exists() else nullcontext():
                with suppress(FileNotFoundError), entry.path.with_suffix(".npy").open("r+b") as store:
                    fcntl.flock(store, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(entry.path) if entry.path.is_dir() else entry.path.unlink(missing_ok=True)
        except (Timeout, BlockingIOError):
            continue
        cleared.append(entry)
    return cleared


def _private(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"The cache folder {folder} cannot be made ({error.strerror}). Set HCTNET_CACHE to another."
        ) from None
    return folder
