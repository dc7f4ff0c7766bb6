"""Finding the file that a table's cell means."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator

import pandas as pd

from hctnet_ray.errors import InputError


def split_frames(images: pd.Series) -> tuple[pd.Series, pd.Series]:
    """`a.tif#03` as `a.tif` and `#3`. The latter is "" where no frame is named."""
    frames = pd.Series("", images.index, dtype=str)
    if (framed := images.str.contains(r"#\d{1,9}$")).any():
        frames = frames.mask(framed, images.str.replace(r"(?s)^.*#0*(\d+)$", r"#\1", regex=True))
        images = images.mask(framed, images.str.replace(r"#\d+$", "", regex=True))
    return images, frames


def with_slashes(names: pd.Series) -> pd.Series:
    """`.\\CNV\\a.png` as `CNV/a.png`."""
    names = names.str.replace(r'^"(.+)"$', r"\1", regex=True)  # as Windows copies a path
    names = names.str.replace("\\", "/", regex=False)
    return names.str.replace(r"/(?:\.?/)+", "/", regex=True).str.replace(r"^\./", "", regex=True)


def match_paths(names: pd.Series, files: pd.Series) -> pd.Series:
    """For each name, the one of `files` that it means, or "".

    A name may have more or fewer leading folders and another letter case, and may lack the extension. A
    number may lack its leading zeros. Each liberty is taken only where the stricter readings find nothing.
    """
    known = set(files.tolist())
    found = {name: name for name in names.tolist() if name in known}
    spelled = zip(names.tolist(), with_slashes(names).tolist(), strict=True)
    rest = {name: path for name, path in spelled if name and name not in found}
    found |= {name: path for name, path in rest.items() if path in known}
    for liberty in range(3):
        if not (rest := {name: path for name, path in rest.items() if name not in found}):
            break
        keys = {name: _key(path, liberty == 2) for name, path in rest.items()}
        needed = {tail for key in keys.values() for tail in _tails(key)}
        whole: dict[str, list[str]] = {}
        ending: dict[str, list[str]] = {}
        for file in sorted(known):
            key = _key(posixpath.splitext(file)[0] if liberty else file, liberty == 2)
            for tail in needed.intersection(_tails(key)):
                (whole if tail == key else ending).setdefault(tail, []).append(file)
        for name, key in keys.items():
            meant = whole.get(key) or ending.get(key) or next(filter(None, map(whole.get, _tails(key))), [])
            if len(meant) > 1:
                raise InputError(
                    f"The table's '{name}' could be '{meant[0]}' or '{meant[1]}'. Write its whole path."
                )
            if meant:
                found[name] = meant[0]
    return pd.Series([found.get(name, "") for name in names.tolist()], names.index, dtype=str)


def scan_keys(names: pd.Series, images: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Keys that join a table's rows ("" for no scan) to scans. A row may name a frame or a whole file."""
    named_files, named_frames = split_frames(names)
    files, _ = split_frames(images)
    matched = match_paths(named_files, files)
    listed = (matched + named_frames).where(matched != "", "")
    return listed, images.where(pd.Index(listed.unique()).get_indexer(images) >= 0, files)


def _key(path: str, unpadded: bool) -> str:
    key = "/".join(part.strip() for part in unicodedata.normalize("NFC", path).casefold().split("/"))
    return re.sub(r"(^|/)0+(?=\d+$)", r"\1", key) if unpadded else key


def _tails(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.partition("/")[2]
