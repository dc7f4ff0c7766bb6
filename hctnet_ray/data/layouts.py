"""What folders and file names say about class and patient."""

import re
from collections.abc import Sequence

import pandas as pd

from hctnet_ray.data.columns import value_key

SUBSETS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_OCT2017_CLASSES = ("cnv", "dme", "drusen", "normal")
# What may follow the index is what file managers add to a copy.
_OCT2017_NAME = r"(?is)^(?:.*/)?(CNV|DME|DRUSEN|NORMAL)-(\d+)-\d+(?: ?\(\d+\)| [^/]*)?\.\w+\s*$"
_SRINIVASAN_FOLDER = re.compile(r"(AMD|DME|NORMAL)\d+", re.IGNORECASE)


def read_layout(files: pd.Series) -> pd.DataFrame:
    """For each path, with "" for what it does not tell:

    `subset`: its train, validation or test folder. `top` and `below`: its first two folders, wrappers and
    subsets aside. `label`: its class. `named`: its patient, where the layout is that of a public data set.
    """
    codes, folders = pd.factorize(files.str.replace(r"(?s)(?:^|/)[^/]*$", "", regex=True))
    paths = [[part.strip() or part for part in folder.split("/") if part] for folder in folders.tolist()]
    subsets = [next(filter(None, (SUBSETS.get(part.lower()) for part in path[::-1])), "") for path in paths]
    paths = [[part for part in path if part.lower() not in SUBSETS] for path in paths]
    depth = _wrappers(paths)
    tops, belows = ([path[at] if len(path) > at else "" for path in paths] for at in (depth, depth + 1))

    def spread(values: Sequence[str]) -> pd.Series:
        return pd.Series(values, dtype=str).take(codes).set_axis(files.index)

    layout = pd.DataFrame({"subset": spread(subsets), "top": spread(tops), "below": spread(belows)})
    if any(tops) and all(_SRINIVASAN_FOLDER.fullmatch(top) for top in tops if top):
        return layout.assign(label=spread([top.rstrip("0123456789") for top in tops]), named=layout["top"])
    is_oct2017 = files.str.match(_OCT2017_NAME)
    named = files.str.replace(_OCT2017_NAME, r"\2", regex=True).where(is_oct2017, "")
    label = layout["top"]
    if is_oct2017.all():
        classes = [next((p for p in path if p.lower() in _OCT2017_CLASSES), "") for path in paths]
        if all(classes):
            label = spread(classes)
        elif len(set(tops)) == 1:
            label = files.str.replace(_OCT2017_NAME, r"\1", regex=True)
    return layout.assign(label=label, named=named)


def renamed_classes(files: pd.Series, labels: pd.Series) -> int:
    """How many files have an OCT2017 name that states another class than their label."""
    stated = files.str.replace(_OCT2017_NAME, r"\1", regex=True)
    return int(((stated != files) & (stated.str.lower() != labels.str.lower())).sum())


def _wrappers(paths: list[list[str]]) -> int:
    """How many folders lie above the classes. The last folder of all is a class, not a wrapper."""
    depth = 0
    while (
        len({value_key(path[depth]) for path in paths if len(path) > depth}) == 1
        and any(len(path) > depth + 1 for path in paths)
        and not _holds_one_class(paths, depth)
    ):
        depth += 1
    return depth


def _holds_one_class(paths: list[list[str]], depth: int) -> bool:
    """Whether the only folder at this depth is a known class, so that those below it are patients."""
    name = next(path[depth] for path in paths if len(path) > depth)
    return name.lower() in (*_OCT2017_CLASSES, "amd") and not any(
        path[depth + 1].lower() in _OCT2017_CLASSES for path in paths if len(path) > depth + 1
    )
