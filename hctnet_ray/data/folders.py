"""Listing the scan files under a folder, without opening them."""

import filecmp
import os
from collections import Counter, deque
from collections.abc import Mapping
from pathlib import Path

from hctnet_ray.data.columns import column_key
from hctnet_ray.data.layouts import SUBSETS
from hctnet_ray.data.scans import SUFFIXES, vendor_of
from hctnet_ray.errors import InputError

MAX_FILES = 5_000_000
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "system volume information"}
_PAPERWORK = {".csv", ".tsv", ".txt", ".xlsx", ".md", ".json", ".yaml", ".yml", ".py", ".ipynb"}
_COMPRESSED = (".jpg", ".jpeg", ".png")


def list_files(root: Path, notes: list[str]) -> list[str]:
    """The scan files' paths, relative to `root` and sorted. `notes` gets what was passed over."""
    real_root = root.resolve()
    files: list[str] = []
    others: Counter[str] = Counter()
    seen: set[Path] = set()
    pending, links = [("", real_root)], deque[tuple[str, Path]]()
    repeated = dangling = entries = 0
    # Links wait until the real folders are done, so that a folder with both names keeps its real one.
    while pending or links:
        prefix, folder = pending.pop() if pending else links.popleft()
        if folder in seen or folder in real_root.parents:
            repeated += 1
            continue
        seen.add(folder)
        children = []
        try:
            with os.scandir(folder) as listing:
                for entry in listing:
                    if (entries := entries + 1) > MAX_FILES:
                        raise InputError(
                            f"{root} is past the limit of {MAX_FILES:,} files. Give the folder of the scans."
                        )
                    name, lower = entry.name, entry.name.lower().rstrip()
                    if name.startswith(".") or lower in _LITTER:
                        continue
                    suffix = lower[lower.rfind(".") :] if "." in lower else ""
                    broken = entry.is_symlink() and not os.path.exists(entry)  # noqa: PTH110
                    if not broken and entry.is_dir():
                        children.append(entry)
                    elif suffix in SUFFIXES and (broken or entry.is_file()):
                        files.append(prefix + name)  # the audit reports a broken one
                    elif broken:
                        dangling += 1
                    elif suffix in _PAPERWORK:
                        continue
                    elif vendor_of(folder / name):
                        files.append(prefix + name)
                    else:
                        others[suffix if suffix[1:].isalnum() and len(suffix) <= 5 else "other"] += 1
        except OSError as error:
            raise InputError(
                f"{root / prefix} cannot be listed: {error.strerror}. Check its permissions."
            ) from None
        for entry in sorted(children, key=lambda entry: entry.name):
            if entry.is_symlink():
                links.append((f"{prefix}{entry.name}/", Path(entry).resolve()))
            else:
                pending.append((f"{prefix}{entry.name}/", folder / entry.name))
    if repeated:
        notes.append(f"Links not followed, as they lead to a folder already read or above it: {repeated:,}.")
    if dangling:
        notes.append(f"Links that lead nowhere: {dangling:,}.")
    if others:
        kinds = ", ".join(f"{kind} {count:,}" for kind, count in sorted(others.items())[:8])
        notes.append(f"Files left out, as they are in no scan format: {others.total():,} ({kinds}).")
    try:
        "".join(files).encode()
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 30, 0) : error.end + 30]
        raise InputError(f"A name under {root} is not UTF-8, near {near!a}. Rename it.") from None
    return sorted(files)


def without_second_copy(root: Path, files: list[str], notes: list[str]) -> list[str]:
    """Leave out a folder that repeats the rest, as archives that hold a data set twice have."""
    wrapper, branches = "", _branches(files, "")
    while len(branches) == 1:
        wrapper += f"{next(iter(branches))}/"
        branches = _branches(next(iter(branches.values())), wrapper)
    prefixes = {top: _common_folder(branch) for top, branch in branches.items()}
    known = set(files)
    # The smaller, then the deeper, is the copy.
    for top in sorted(branches, key=lambda top: (len(branches[top]), -len(prefixes[top]))):
        if top.strip().lower() in SUBSETS:  # test scans that repeat training scans are for the audit to find
            continue
        branch, cut = branches[top], len(prefixes[top])
        # Two classes may have the same names below them, so a copy beside the data needs a sign of its own.
        beside = [
            prefix
            for other, prefix in (prefixes.items() if len(branches) == 2 else ())
            if other != top
            and (column_key(top).startswith(column_key(other)) or branch[0][cut:].count("/") > 1)
        ]
        for original in (wrapper, *beside):
            if all("/" in file[cut:] and original + file[cut:] in known for file in branch) and _alike(
                root, {file: original + file[cut:] for file in branch}
            ):
                notes.append(f"A second copy of the data was left out: {len(branch):,} files.")
                copy = f"{wrapper}{top}/"
                return without_second_copy(root, [f for f in files if not f.startswith(copy)], notes)
    return files


def _branches(files: list[str], folder: str) -> dict[str, list[str]]:
    """The files under each subfolder of `folder`."""
    branches: dict[str, list[str]] = {}
    for file in files:
        top, slash, _ = file[len(folder) :].partition("/")
        if slash:
            branches.setdefault(top, []).append(file)
    return branches


def _common_folder(files: list[str]) -> str:
    shared = os.path.commonprefix([files[0], files[-1]]) if files else ""  # noqa: RUF071  (sorted; cut below)
    return shared[: shared.rfind("/") + 1]


def _alike(root: Path, originals: Mapping[str, str]) -> bool:
    """A compressed image's size tells of its content, so only a sample of those is read."""
    step = len(originals) // 64 + 1
    try:
        return all(
            (root / copy).stat().st_size == (root / original).stat().st_size
            if index % step and copy.lower().endswith(_COMPRESSED)
            else filecmp.cmp(root / copy, root / original, shallow=False)
            for index, (copy, original) in enumerate(originals.items())
        )
    except OSError:
        return False
