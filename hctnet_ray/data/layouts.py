"""What folders and file names say about class and patient."""

import re
from collections.abc import Sequence

import pandas as pd

from hctnet_ray.data.columns import value_key

_ROLES = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_ENDINGS = ("", *(gap + noun for gap in ("", " ", "_", "-") for noun in ("set", "data", "images")))
SUBSETS = {name + ending: role for role, names in _ROLES.items() for name in names for ending in _ENDINGS}
KNOWN_CLASSES = ("amd", "cnv", "dme", "drusen", "glaucoma", "healthy", "normal")
# What may follow the index is what file managers add to a copy.
_OCT2017_NAME = r"(?is)^(?:.*/)?(CNV|DME|DRUSEN|NORMAL)-(\d+)-\d+(?: ?\(\d+\)| [^/]*)?\.\w+\s*$"
_SRINIVASAN_FOLDER = re.compile(r"(AMD|DME|NORMAL)\d+", re.IGNORECASE)
_FOLD = re.compile(r"fold[ _-]?\d+", re.IGNORECASE)
_MASK = r"(?i)(?:^|/)(?:masks?|segmentations?)/(?!(?:.*/)?images?/)|[/ _-]mask\.\w+$"


def read_layout(files: pd.Series) -> pd.DataFrame:
    """For each path, with "" for what it does not tell:

    `subset`: its train, validation or test folder. `top` and `below`: its first two folders, wrappers and
    subsets aside. `above`: the folders, such as a site's, that were passed over to reach the class.
    `label`: its class. `named`: its patient, where the layout is that of a public data set.
    """
    codes, folders = pd.factorize(files.str.replace(r"(?s)(?:^|/)[^/]*$", "", regex=True))
    paths = [[part.strip() or part for part in folder.split("/") if part] for folder in folders.tolist()]
    subsets = [next(filter(None, (SUBSETS.get(part.lower()) for part in path[::-1])), "") for path in paths]
    paths = _unwrapped([[part for part in path if not _is_partition(part)] for path in paths])
    depths = _class_depths(paths, subsets)
    aboves = ["/".join(path[:depth]) for path, depth in zip(paths, depths, strict=True)]
    paths = [path[depth:] for path, depth in zip(paths, depths, strict=True)]
    tops, belows = ([path[at] if len(path) > at else "" for path in paths] for at in (0, 1))

    def spread(values: Sequence[str]) -> pd.Series:
        return pd.Series(values, dtype=str).take(codes).set_axis(files.index)

    columns = {"subset": subsets, "above": aboves, "top": tops, "below": belows}
    layout = pd.DataFrame({name: spread(values) for name, values in columns.items()})
    if any(tops) and all(_SRINIVASAN_FOLDER.fullmatch(top) for top in tops if top):
        return layout.assign(label=spread([top.rstrip("0123456789") for top in tops]), named=layout["top"])
    is_oct2017 = files.str.match(_OCT2017_NAME)
    named = files.str.replace(_OCT2017_NAME, r"\2", regex=True).where(is_oct2017, "")
    label = layout["top"]
    if is_oct2017.all() and len(set(tops)) == 1 and tops[0].lower() not in KNOWN_CLASSES:
        label = files.str.replace(_OCT2017_NAME, r"\1", regex=True)
    return layout.assign(label=label, named=named)


def without_x_rays(files: list[str], notes: list[str]) -> list[str]:
    """Version 3 of OCT2017 comes in one archive with chest X-rays, whose names look like the scans'."""
    x_rays = {file for file in files if "/chest_xray/" in f"/{file}"}
    if not x_rays:
        return files
    notes.append(f"Chest X-rays that come with OCT2017 were left out: {len(x_rays):,}.")
    return [file for file in files if file not in x_rays]


def is_mask(files: pd.Series) -> pd.Series:
    """Whether each file is a segmentation by its name or folder. If nearly all are, that is a wrapper."""
    masks = files.str.contains(_MASK)
    return masks & bool(masks.mean() < 0.9)


def has_class_folders(labels: pd.Series, layout: pd.DataFrame) -> bool:
    """Whether the first folders are classes, given labels that may have come from a table."""
    classes = {"", *KNOWN_CLASSES, *map(value_key, labels.unique())}
    return all(value_key(top) in classes for top in layout["top"].unique())


def classes_in_doubt(layout: pd.DataFrame) -> bool:
    """Whether the folders that were taken for sites may be the classes, or some of them hold none."""
    below = layout.loc[layout["above"] != "", "label"].unique()
    at_top = layout.loc[layout["above"] == "", "label"].unique()
    known = {name for name in below if name.lower() in KNOWN_CLASSES or name in at_top}
    return "" in below or len(known) < min(2, len(below))


def renamed_classes(files: pd.Series, labels: pd.Series) -> int:
    """How many files have an OCT2017 name that states another class than their label."""
    stated = files.str.replace(_OCT2017_NAME, r"\1", regex=True)
    return int(((stated != files) & (stated.str.lower() != labels.str.lower())).sum())


def _is_partition(folder: str) -> bool:
    return folder.lower() in SUBSETS or bool(_FOLD.fullmatch(folder))


def _unwrapped(paths: list[list[str]]) -> list[list[str]]:
    """The paths without the folders that hold everything."""
    while len(tops := {value_key(path[0]) for path in paths if path}) == 1:
        belows = {path[1].lower() for path in paths if len(path) > 1}
        # The last folder of all is a class, and so is a known class that holds no other.
        if not belows or (tops.issubset(KNOWN_CLASSES) and belows.isdisjoint(KNOWN_CLASSES)):
            break
        paths = [path[1:] for path in paths]
    return paths


def _class_depths(paths: list[list[str]], subsets: list[str]) -> list[int]:
    """How many folders lie above each path's class.

    One class under several folders, such as sites, shows that those are no classes. A class is told by its
    name or by lying in a train or test folder, and the folders beside it are classes too.
    """
    in_subsets = {path[0].lower() for path, subset in zip(paths, subsets, strict=True) if path and subset}
    classes = {part.lower() for path in paths for part in path}.intersection(KNOWN_CLASSES) or in_subsets
    homes, pairs = set(), set()
    for path in paths:
        if (at := next((at for at, part in enumerate(path) if part.lower() in classes), None)) is not None:
            homes.add(tuple(path[:at]))
            pairs.add((path[0].lower(), path[at].lower()))
    if len({name for _, name in pairs}) == len(pairs):
        return [0] * len(paths)
    return [
        max((at for at in range(len(path)) if tuple(path[:at]) in homes), default=len(path)) for path in paths
    ]
