"""Tables that say more about scans: the user's own, and the one that GOALS comes with."""

import os
import posixpath
from functools import cache
from pathlib import Path

import pandas as pd

from hctnet_ray.config.data import DataSettings
from hctnet_ray.data.columns import some, value_key
from hctnet_ray.data.dataset import MASKS
from hctnet_ray.data.folders import list_files
from hctnet_ray.data.header import eye_from
from hctnet_ray.data.paths import match_paths, scan_keys, split_frames, with_slashes
from hctnet_ray.data.patients import without_examination
from hctnet_ray.data.tables import read_table
from hctnet_ray.errors import InputError

_KNOWN = ("image", "patient", "label", "eye", "volume", "site", "age", "sex", *MASKS, "subset")
_RESERVED = ("group", "digest", "signature", "height", "width", "file", "frame", "header")
# Cells that pandas, R and Excel write where there is no value. Among ids, only Excel's errors are.
_NO_LABEL = ("NA", "<NA>", "N/A", "n/a", "NaN", "nan", "null", "NULL", "?")
_NO_VALUE = {"label": _NO_LABEL} | dict.fromkeys(("age", "sex", *MASKS), (*_NO_LABEL, "-"))
_EXCEL_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")
_EYE_IN_PATH = r"(?is)^.*(?<![a-z])(o[ds]|left|right)(?![a-z])"


def read_annotations(path: Path, required: list[str], settings: DataSettings, alone: bool) -> pd.DataFrame:
    """A user's table. If it is the only one (`alone`), it must have every mapped column."""
    if unknown := [name for name in settings.columns if name not in _KNOWN]:
        raise InputError(f"data.columns maps {some(unknown)}. Its keys are our names: {', '.join(_KNOWN)}.")
    mapped = [name for name in settings.columns if alone and name not in required]
    table = read_table(path, required + mapped, _KNOWN, settings.columns)
    if table.empty:
        raise InputError(f"{path} has a header but no rows. Add a row for each scan.")
    key = "image" if "image" in table else "patient"
    if key in table and (empty := table[key].isin(("", *_EXCEL_ERRORS))).any():
        cells = some(filter(None, table[empty].iloc[0]), 6)
        raise InputError(f"{path}: the row with {cells} has no {key}. Fill it in, or remove the row.")
    table = table.rename(
        columns={name: f"table_{name.lower()}" for name in table if name.lower() in _RESERVED}
    )
    for name in table.columns.intersection(_KNOWN):
        blank = _EXCEL_ERRORS + _NO_VALUE.get(name, ())
        table[name] = table[name].mask(table[name].isin(blank), "")
    if "age" in table:
        table["age"] = table["age"].str.replace(",", ".", regex=False)
    if "patient" in table and (rounded := table["patient"].str.fullmatch(r"\d[.,]\d+E\+\d\d")).any():
        raise InputError(
            f"{path}: a spreadsheet has rounded patient ids, such as {some(table['patient'][rounded])}. "
            "Format the column as text and fill it in again."
        )
    return table


def locate(root: Path, names: pd.Series, notes: list[str]) -> pd.Series:
    """A table's paths, relative to `root`. One that leads to no file is kept, for the audit to report."""
    paths = with_slashes(names)
    base = root.absolute()
    if (absolute := paths.str.startswith("/")).any():
        paths[absolute] = [os.path.relpath(path, base) for path in paths[absolute].tolist()]
    if (upward := paths.str.contains("../", regex=False)).any():
        paths[upward] = [_from_root(path, base) for path in paths[upward].tolist()]
    prefix = f"{base}/"
    lost = pd.Series([bool(p) and not os.path.lexists(prefix + p) for p in paths.tolist()], names.index)
    if lost.any():
        matched = match_paths(names[lost], pd.Series(list_files(root, []), dtype=str))
        if len(matched := matched[matched != ""]):
            notes.append(f"Paths in the table that were matched to a file by their ending: {len(matched):,}.")
            paths[matched.index] = matched
    return paths


def _from_root(path: str, root: Path) -> str:
    """The system follows `..` from where a linked root really is, which the table's author did not mean."""
    full = os.path.normpath(root / path)
    return os.path.relpath(full, root if full.startswith(f"{root}/") else root.resolve())


def one_row_each(table: pd.DataFrame, keys: pd.Series, path: Path) -> pd.DataFrame:
    """Index by `keys`. Rows may repeat, but not disagree about a column that we use."""
    table = table.set_axis(pd.Index(keys).rename(None))
    if not table.index.has_duplicates:
        return table
    repeated = table[table.index.duplicated(keep=False)]
    subject = "image" if "image" in table else "patient"
    for name in repeated.columns.intersection(_KNOWN).drop(subject):
        if (torn := repeated[name].map(value_key).groupby(level=0).nunique() > 1).any():
            key = torn.idxmax()
            raise InputError(
                f"{path} gives '{key}' more than one {name}: {some(repeated[name][key])}. "
                + ("Keep one row." if subject == "image" else "Add the column image, with a row per scan.")
            )
    return table[~table.index.duplicated()]


def join(scans: pd.DataFrame, table: pd.DataFrame, path: Path, notes: list[str]) -> pd.DataFrame:
    """Add a table's columns to the scans, by image or else by patient. A scan without a row gets ""."""
    if "image" in table:
        key, (listed, wanted) = "image", scan_keys(table["image"], scans["image"])
    else:
        key, listed, wanted = "patient", table["patient"].map(value_key), scans["patient"].map(value_key)
    used = pd.Index(wanted.unique()).get_indexer(listed) >= 0
    if not used.any():
        raise InputError(
            f"No row of {path} matches a scan: its {key} column has {some(table[key])}, and the scans have "
            f"{some(scans[key].mask(scans[key] == '', scans['image']))}. Write them alike."
        )
    if not used.all():
        notes.append(f"Rows of the table that match no scan: {(~used).sum():,}.")
    rows = one_row_each(table[used], listed[used], path).drop(columns=key).reindex(wanted).fillna("")
    if key == "patient" and "eye" in rows:
        _refuse_other_eye(scans, rows["eye"], path)
    return scans.assign(**{name: rows[name].array for name in rows})


def _refuse_other_eye(scans: pd.DataFrame, listed: pd.Series, path: Path) -> None:
    """A patient's row that is about one eye must not label the other's scans."""
    named = scans["image"].str.extract(_EYE_IN_PATH, expand=False).fillna("")
    own = scans["eye"].mask(scans["eye"] == "", named) if "eye" in scans else named
    sides = zip(scans["image"], map(eye_from, own), map(eye_from, listed), strict=True)
    if other := [image for image, side, meant in sides if side and meant and side != meant]:
        raise InputError(
            f"{some(other)}: the patient's row in {path} is about the other eye. Give a table with the "
            "column image and a row per scan or, if the row holds for both eyes, remove the column eye."
        )


def listed_folders(files: pd.Series, patients: pd.Series) -> pd.Series:
    """Each file's patient, or "", from the level of folders that has most of a table's ids.

    One level serves all files, so that visit 2 of an unlisted patient is not taken for patient 2.
    """
    listed = {value_key(patient): patient for patient in patients.tolist()}
    paths = [posixpath.splitext(file)[0].split("/") for file in files.tolist()]
    depth = max(map(len, paths)) - 1
    levels = [[path[at] if at < len(path) - 1 else "" for path in paths] for at in range(depth)]
    if len(set(stems := [path[-1] for path in paths])) == len(paths):  # a file for each patient
        levels.append(stems)

    @cache
    def owner(name: str) -> str:
        return listed.get(value_key(name)) or listed.get(value_key(without_examination(name)), "")

    owners = (list(map(owner, level)) for level in levels)
    best = max(owners, key=lambda found: len(set(found) - {""}), default=[""] * len(paths))
    return pd.Series(best, files.index, dtype=str)


def read_goals(root: Path, files: list[str], notes: list[str]) -> pd.DataFrame | None:
    """`image`, `mask` and `label`, if the files lie as in GOALS: `Image/`, `Layer_Masks/`, `*_GC_GT.xlsx`."""
    folders = {file[: file.rfind("/") + 1] for file in files}
    homes = sorted(folder.removesuffix("Image/") for folder in folders if f"/{folder}".endswith("/Image/"))
    truths = {home: sorted((root / home).glob("[!.~]*GC_GT.xlsx")) for home in homes}
    if not any(truths[home] or f"{home}Layer_Masks/" in folders for home in homes):
        return None
    parts = []
    for home, sheets in truths.items():
        images, masks = (
            pd.Series([file for file in files if file.startswith(f"{home}{folder}/")], dtype=str)
            for folder in ("Image", "Layer_Masks")
        )
        stems = images.str.replace(r"^.*/|\.\w+$", "", regex=True)
        part = pd.DataFrame({"image": images, "mask": match_paths(stems, masks), "label": ""})
        for sheet in sheets:
            truth = read_table(sheet, ["image", "label"], columns={"image": "ImgName", "label": "GC_Label"})
            truth["label"] = truth["label"].replace({"0": "normal", "1": "glaucoma"})
            part = join(part, truth[["image", "label"]], sheet, notes)
        parts.append(part)
    notes.append("The folder has the GOALS layout: GC_Label 1 is the class glaucoma, and 0 is normal.")
    return pd.concat(parts, ignore_index=True)


def named_files(root: Path, table: pd.DataFrame, path: Path, notes: list[str]) -> pd.DataFrame:
    """A table's rows, one for each `file` and `frame` that it names."""
    files, frames = split_frames(table["image"])
    files = locate(root, files, notes)
    rows = one_row_each(table.assign(file=files, frame=frames), files + frames, path)
    if repeats := len(table) - len(rows):
        notes.append(f"Rows that repeat another, and were counted once: {repeats:,}.")
    return rows.drop(columns="image").reset_index(drop=True)
