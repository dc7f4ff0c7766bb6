"""From a folder, a table or one file to a dataset."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from hctnet_ray.config.data import DataSettings
from hctnet_ray.data import findings, metadata
from hctnet_ray.data.columns import one_spelling, some, value_key
from hctnet_ray.data.dataset import MASKS, SYNTHETIC_MARK, Dataset
from hctnet_ray.data.folders import list_files, without_second_copy
from hctnet_ray.data.layouts import (
    SUBSETS,
    classes_in_doubt,
    has_class_folders,
    is_mask,
    read_layout,
    renamed_classes,
    without_x_rays,
)
from hctnet_ray.data.patients import search_ids, tell_patients
from hctnet_ray.data.scans import SUFFIXES, read_header, vendor_of
from hctnet_ray.data.tables import TABLE_SUFFIXES, find_table
from hctnet_ray.errors import InputError

ONE_FRAME = (".jpg", ".jpeg", ".png", ".bmp")
_FORMATS = ", ".join(sorted(SUFFIXES))
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
_MAX_STRAYS = 5  # pictures beside the class folders that are taken for figures, not for unlabelled scans


def find_dataset(
    source: Path,
    settings: DataSettings = DataSettings(),  # noqa: B008  (it is frozen)
    *,
    labelled: bool = True,
) -> Dataset:
    """One row for each scan at `source`.

    With `labelled=False`, `label` and `patient` may be unknown, and are then "".
    """
    dataset, gaps = discover(source, settings, labelled)
    if gaps:
        examples = some(image for (image,) in gaps[0].cases)
        raise InputError(f"{gaps[0].summary.removesuffix('.')}, such as {examples}. {gaps[0].advice}")
    return dataset


def discover(source: Path, settings: DataSettings, labelled: bool) -> tuple[Dataset, list[findings.Finding]]:
    """The scans, and a finding for the labels and one for the patients that are needed but unknown."""
    source = Path(os.path.abspath(source.expanduser()))  # noqa: PTH100  (a linked file keeps its own name)
    if not source.exists():
        raise InputError(f"{source} does not exist. Give a folder of scans, or a table that lists them.")
    root = source if source.is_dir() else source.parent
    is_table = source.is_file() and source.suffix.lower() in TABLE_SUFFIXES
    notes: list[str] = []
    side_path = find_table(root, settings.table) if settings.table else None
    side = metadata.read_annotations(side_path, [], settings, source.is_dir()) if side_path else None
    if side is not None and "image" not in side and "patient" not in side:
        raise InputError(
            f"{side_path} needs the column image or patient, but has {some(side.columns, 12)}. "
            "Rename one, or name it with --set data.columns.image=NAME."
        )

    files = _files(source, root, settings, side, labelled, notes)
    for table, home in ((files, root), (side, side_path.parent if side_path else root)):
        for name in MASKS:
            if table is not None and name in table:
                table[name] = _masks(root, home, table[name], notes)
                if source.is_dir():
                    files = files[~files["file"].isin(set(table[name]))]
    if source.is_dir() and (side is None or "image" not in side) and (masks := is_mask(files["file"])).any():
        notes.append(f"Files left out, as their name or folder says that they are masks: {masks.sum():,}.")
        files = files[~masks]
    scans = _frames(root, files, notes)
    if scans.empty:
        raise InputError(" ".join([f"{source} has no scans ({_FORMATS}).", *notes]))

    layout = read_layout(scans["file"])
    if side is not None and side_path:
        if "image" not in side:
            scans["patient"] = _listed_patients(scans, layout, side["patient"], settings)
        scans = metadata.join(scans, side, side_path, notes)
    if "label" not in scans:
        scans, layout = _label_by_folder(scans, layout, labelled, notes)
    elif has_class_folders(scans["label"], layout):
        differ = (layout["top"] != "") & (layout["top"].str.lower() != scans["label"].str.lower())
        if differ.any():
            notes.append(
                f"Scans whose folder is not their class in the table, which decides: {differ.sum():,}."
            )
    scans["patient"], teller = tell_patients(scans, layout, settings, labelled, notes)
    listing = side_path if side is not None and "label" in side else source if is_table else None
    gaps = (
        [findings.unknown_labels(scans, listing), findings.unknown_patients(scans, teller)]
        if labelled
        else []
    )
    scans["label"] = _classes(scans["label"], settings, labelled, notes)
    if "subset" in scans:
        scans["subset"] = scans["subset"].str.lower().map(SUBSETS).fillna(scans["subset"])
    elif (layout["subset"] != "").any():
        scans["subset"] = layout["subset"]

    first = ["image", "patient", "label"]
    table = scans[[*first, *scans.columns.drop([*first, "file", "header"])]].reset_index(drop=True)
    return Dataset(root, table, _is_synthetic(root, scans["file"]), tuple(notes)), list(filter(None, gaps))


def _files(
    source: Path,
    root: Path,
    settings: DataSettings,
    side: pd.DataFrame | None,
    labelled: bool,
    notes: list[str],
) -> pd.DataFrame:
    """A row for each `file`, with what its table says about it."""
    if source.is_dir():
        files = without_x_rays(without_second_copy(root, list_files(root, notes), notes), notes)
        goals = metadata.read_goals(root, files, notes)
        if goals is None:
            if settings.columns and side is None:
                raise InputError("data.columns has no effect without a table. Add --set data.table=FILE.")
            return pd.DataFrame({"file": pd.Series(files, dtype=str)})
        if labelled and side is None and (goals["label"] != "").any():
            goals = goals[goals["label"] != ""]
        if left := len(files) - len(goals) - (goals["mask"] != "").sum():
            notes.append(f"Files left out, as they are no labelled GOALS scan or its layer mask: {left:,}.")
        return goals.rename(columns={"image": "file"})
    if source.suffix.lower().strip() in SUFFIXES or vendor_of(source):
        return pd.DataFrame({"file": [source.name]})
    if source.suffix.lower() in _ARCHIVES:
        raise InputError(f"{source} is an archive. Unpack it, and give the folder.")
    required = ["image", "label"] if labelled and side is None else ["image"]
    try:
        table = metadata.read_annotations(source, required, settings, side is None)
    except InputError:
        if source.suffix.lower() in TABLE_SUFFIXES:
            raise
        raise InputError(
            f"{source} is neither a scan ({_FORMATS}) nor a table of scans. "
            "Export it in one of these formats, or as CSV UTF-8 or xlsx."
        ) from None
    return metadata.named_files(root, table, source, notes)


def _masks(root: Path, home: Path, names: pd.Series, notes: list[str]) -> pd.Series:
    """Mask paths relative to `root`, from a table in the folder `home`."""
    given = names[names != ""].head(1).str.replace("\\", "/", regex=False).tolist()
    if home == root or not given or not (home / given[0]).exists():
        return metadata.locate(root, names, notes)
    full = (f"{home}/" + metadata.locate(home, names, notes)).where(names != "", "")
    return metadata.locate(root, full, notes)


def _frames(root: Path, files: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """A row for each scan, in order of file and frame, with its `image` and its `header`'s patient."""
    files = files.assign(frame=files.get("frame", "")).reset_index(drop=True)
    opened = files["file"][~files["file"].str.lower().str.rstrip().str.endswith(ONE_FRAME)]
    headers = {file: read_header(root / file) for file in dict.fromkeys(opened.tolist())}
    counts = np.ones(len(files), np.int64)
    patients = np.full(len(files), "", object)
    have_ids = any(header.patient for header in headers.values())
    for row, file in opened.items():
        header = headers[file]
        counts[row] = header.frames
        # A damaged file is for the audit to report, and must not make the patients look unknown.
        patients[row] = file if header.damaged and have_ids else header.patient
    if empty := (counts == 0).sum():
        notes.append(f"Files left out, as they hold no B-scan (photographs, reports, other XML): {empty:,}.")
    files["header"] = pd.Series(patients, dtype=str)
    if (counts > 1).any() and "volume" not in files:
        files["volume"] = files["file"]

    named = (files["frame"] != "").to_numpy()
    counts[named] = 1
    if parts := {os.path.relpath(part, root) for header in headers.values() for part in header.parts}:
        counts[files["file"].isin(parts - {file for file in headers if headers[file].parts})] = 0
    scans = files.loc[files.index.repeat(counts)]
    number = np.arange(len(scans)) - np.repeat(counts.cumsum() - counts, counts)
    scans = scans.reset_index(drop=True)
    if (several := np.repeat(counts > 1, counts)).any():
        scans.loc[several, "frame"] = [f"#{frame}" for frame in number[several].tolist()]
    if named.any():
        number[np.repeat(named, counts)] = scans["frame"][np.repeat(named, counts)].str[1:].astype(int)
    if "eye" not in scans and any(header.eye or header.eyes for header in headers.values()):
        frames = zip(scans["file"].tolist(), number.tolist(), strict=True)
        scans["eye"] = [headers[file].eye_of(frame) if file in headers else "" for file, frame in frames]
    scans["image"] = scans["file"] + scans["frame"]
    if named.any() and (twice := scans["image"].duplicated()).any():
        raise InputError(f"The table names {some(scans['image'][twice])} and also its whole file. Keep one.")
    return scans.assign(frame=number).sort_values(["file", "frame"], ignore_index=True).drop(columns="frame")


def _listed_patients(
    scans: pd.DataFrame, layout: pd.DataFrame, listed: pd.Series, settings: DataSettings
) -> pd.Series:
    """Whose each scan is, to look it up in a table with a row per patient."""
    if "patient" in scans:
        return scans["patient"]
    if settings.patient_pattern:
        return search_ids(scans["file"], settings.patient_pattern)
    if settings.trust == "headers":
        return scans["header"]
    if (layout["named"] != "").all():
        return layout["named"]
    return max(metadata.listed_folders(scans["file"], listed), scans["header"], key=lambda s: (s != "").sum())


def _label_by_folder(
    scans: pd.DataFrame, layout: pd.DataFrame, labelled: bool, notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    if labelled and classes_in_doubt(layout):
        raise InputError(
            f"The classes may be folders such as {some(layout['above'][layout['above'] != ''])}, or those in "
            "them. Give a table with the columns image and label, as DATA or with --set data.table=FILE."
        )
    strays = layout["label"] == ""
    if labelled and 0 < strays.sum() <= min(_MAX_STRAYS, (~strays).sum()):
        notes.append(f"Pictures left out, as they lie outside the class folders: {strays.sum()}.")
        scans = scans[~strays]
        layout = read_layout(scans["file"])
    if not labelled and layout["label"][~strays].nunique() == 1 and (layout["named"] == "").all():
        return scans.assign(label=""), layout  # a lone folder is seldom a class
    if (sites := layout["above"].nunique()) > 1:
        notes.append(f"Folders above the classes, whose scans were pooled: {sites:,}.")
    if renamed := renamed_classes(scans["file"], layout["label"]):
        notes.append(f"Scans whose name states another class than their folder, which decides: {renamed:,}.")
    return scans.assign(label=layout["label"]), layout


def _classes(labels: pd.Series, settings: DataSettings, labelled: bool, notes: list[str]) -> pd.Series:
    unified = one_spelling(labels)
    if respelled := (unified != labels).sum():
        notes.append(f"Labels that were given their class's usual letter case and spacing: {respelled:,}.")
    classes = {value_key(name): name for name in unified.unique()}
    mapping = {value_key(old): new.strip() for old, new in settings.label_map.items()}
    if labelled and (unknown := [old for old in settings.label_map if value_key(old) not in classes]):
        raise InputError(f"data.label_map renames {some(unknown)}, but the classes are {some(unified, 12)}.")
    if not all(mapping.values()):
        raise InputError(
            "data.label_map has an empty class name. To leave scans out, list the rest in a table."
        )
    if renames := {classes[old]: new for old, new in mapping.items() if old in classes}:
        notes.append(f"Classes were renamed: {', '.join(f'{old} to {new}' for old, new in renames.items())}.")
        return one_spelling(unified.map({name: renames.get(name, name) for name in classes.values()}))
    return unified


def _is_synthetic(root: Path, files: pd.Series) -> bool:
    """Whether the mark lies in a folder of the scans, or in one above."""
    folders = set(files.str.replace(r"(?s)[^/]*$", "", regex=True).unique().tolist())
    above = {folder[: end + 1] for folder in folders for end, char in enumerate(folder) if char == "/"}
    return any(os.path.lexists(f"{root}/{folder}{SYNTHETIC_MARK}") for folder in above) or any(
        (folder / SYNTHETIC_MARK).exists() for folder in (root, *root.parents[:2])
    )
