"""Reading the folds that a user brings."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from hctnet_ray.config.data import SplitSettings
from hctnet_ray.data.columns import column_key, match_columns, one_spelling, some, value_key
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.layouts import SUBSETS
from hctnet_ray.data.paths import scan_keys
from hctnet_ray.data.tables import find_table, read_table
from hctnet_ray.errors import InputError

ROLES = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
MAX_FOLDS = 100


def find_column(table: pd.DataFrame, name: str, setting: str) -> pd.Series:
    """The column that a setting names, which every scan must fill."""
    header = list(table.columns)
    # A user's column whose name we use ourselves has a prefix. One of ours may have come under a synonym.
    places = [*match_columns(header, [f"table_{name}", name], {}).values()]
    places += [[header.index(ours)] for ours in match_columns([name], header, {})]
    if not places:
        raise InputError(f"{setting} is '{name}', but the data has only the columns {some(header, 20)}.")
    column = table.iloc[:, places[0][0]]
    if (empty := column == "").any():
        raise InputError(f"{setting}: '{name}' is empty for {some(table['image'][empty])}. Fill it in.")
    return one_spelling(column.astype(str))


def read_own_folds(dataset: Dataset, settings: SplitSettings) -> np.ndarray:
    """Either each scan's part, (scans,), or its role in each fold, (folds, scans)."""
    if settings.table is None:
        columns = [find_column(dataset.table, settings.fold_column or "", "split.fold_column")]
    else:
        columns = _table_columns(dataset, find_table(dataset.root, settings.table), settings.fold_column)
    roles = []
    for column in columns:
        codes, values = pd.factorize(column)
        named = [SUBSETS.get(value_key(value)) for value in values]
        if len(columns) == 1 and not any(named):
            return _parts(codes, list(values))
        if unknown := [value for value, role in zip(values, named, strict=True) if role is None]:
            raise InputError(
                f"Your folds have {some(unknown)} beside roles. Write train, validation or test for every "
                "scan, or give one column with each scan's fold number."
            )
        roles.append(np.array([ROLES.index(role) for role in named], np.int8)[codes])
    return np.stack(roles)


def _parts(codes: np.ndarray, names: list[str]) -> np.ndarray:
    if not 3 <= len(names) <= MAX_FOLDS:
        raise InputError(
            f"Your fold column names {len(names):,} folds ({some(names)}), but 3 to {MAX_FOLDS} are needed "
            "to rotate. For a single split, write train, validation and test."
        )
    in_order = sorted(names, key=lambda name: (len(name), name))  # fold 10 comes after fold 9
    return np.array([in_order.index(name) for name in names])[codes]


def _table_columns(dataset: Dataset, path: Path, fold_column: str | None) -> list[pd.Series]:
    table = read_table(path, [fold_column] if fold_column else [], ["image", "patient", "fold", "subset"])
    numbered = {int(m[1]): n for n in table if (m := re.fullmatch(r"fold(\d{1,4})", column_key(n)))}
    names = [numbered[number] for number in sorted(numbered)]
    if fold_column:
        names = [fold_column]
    names = names or [name for name in ("fold", "subset") if name in table][:1]
    key = "image" if "image" in table else "patient"
    if key not in table or not 0 < len(names) <= MAX_FOLDS + 1:
        raise InputError(
            f"{path} needs the column image or patient, and either fold or fold_0, fold_1, … (at most "
            f"{MAX_FOLDS}). It has {some(table.columns, 12)}."
        )
    scans = dataset.table
    folds = pd.DataFrame({name: one_spelling(table[name]) for name in names})
    if key == "image":
        listed, wanted = scan_keys(table["image"], scans["image"])
    else:
        listed, wanted = table["patient"].map(value_key), scans["patient"].map(value_key)
    folds = folds.assign(_key=listed)[listed != ""].drop_duplicates().set_index("_key")
    if folds.index.has_duplicates:
        twice = folds.index[folds.index.duplicated()]
        raise InputError(f"Your folds leak: {path} puts {some(twice)} in two places. Keep one row for each.")
    folds = folds.reindex(wanted).fillna("")
    if (absent := (folds == "").any(axis=1).to_numpy()).any():
        raise InputError(f"{path} gives no fold for {some(scans[key][absent])}. Add it for every {key}.")
    return [folds[name] for name in names]
