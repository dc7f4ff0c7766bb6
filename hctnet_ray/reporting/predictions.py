"""Prediction tables from any tool: reading them, and checking that they can be compared."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from hctnet_ray.data.columns import column_key, match_columns, one_spelling, some, to_numbers, value_key
from hctnet_ray.data.tables import read_table
from hctnet_ray.errors import InputError
from hctnet_ray.reporting.wording import plural

REQUIRED = ("fold", "image", "patient", "label", "prediction")
MAX_CLASSES = 50
MAX_RUNS = 2_000
_ROLE = ("subset", "split", "set", "role", "phase")  # names of a column that may mark training rows
_PROBABILITY = re.compile(r"(?i)^p(?:rob|roba|robability)?[ _.-]")
_SAME_TEST = "Methods can be compared only on the same folds of the same scans."


def read_predictions(paths: Sequence[Path]) -> tuple[list[str], dict[Path, pd.DataFrame]]:
    """The classes and the tables, whose text columns share their categories and their spelling."""
    tables = {path: _read(path) for path in paths}
    _unify(tables, ["image"], lambda names: names)
    _unify(tables, ["patient"], _spelled)
    classes = _unify(tables, ["label", "prediction"], _spelled, in_order=True)
    for path, table in tables.items():
        _check_rows(path, table)
    first, *others = tables
    for other in others:
        _check_same(first, tables[first], other, tables[other])
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"The columns 'label' and 'prediction' name {len(classes):,} classes ({some(classes)}), and a "
            f"comparison takes 2 to {MAX_CLASSES}. Check that both columns hold class names."
        )
    return classes, {path: _with_probabilities(path, table, classes) for path, table in tables.items()}


def _read(path: Path) -> pd.DataFrame:
    is_parquet = path.suffix.lower() in (".parquet", ".pq")
    table = _read_parquet(path) if is_parquet else read_table(path, REQUIRED, ["repeat"])
    if table.empty:
        raise InputError(f"{path} has no rows. It needs one for each test scan of each fold.")
    _check_tested(path, table)
    table = table[[name for name in table if name in (*REQUIRED, "repeat") or _PROBABILITY.match(name)]]
    if "repeat" not in table:
        table = table.assign(repeat=0)
    for name in (*REQUIRED, "repeat"):
        try:
            codes, values = pd.factorize(table[name])
        except TypeError:
            raise InputError(f"{path}: '{name}' holds lists. Give one value in each row.") from None
        texts = pd.Series(np.asarray(values)).astype(str).str.strip()
        if (empty := np.append(texts == "", True)[codes]).any():
            raise InputError(
                f"{path}: '{name}' is empty in {plural(empty.sum(), 'row')}, first in data row "
                f"{empty.argmax() + 1}. Fill it in, or remove such scans from every table."
            )
        column = _numbered(path, name, texts) if name in ("fold", "repeat") else pd.Categorical(texts)
        table = table.assign(**{name: column[codes]})
    return table


def _check_tested(path: Path, table: pd.DataFrame) -> None:
    for name in table:
        if column_key(name) in _ROLE:
            roles = table[name].astype(str).dropna().drop_duplicates()
            if len(roles) > 1 and len(
                fitted := roles[roles.str.fullmatch(r"(?i)train(ing)?|val(id|idation)?")]
            ):
                raise InputError(
                    f"{path}: '{name}' marks some rows as {some(fitted)}, and every row is scored as a test. "
                    "Keep only the test rows."
                )


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"{path} cannot be read as Parquet ({error}). Check the path and the file."
        ) from None
    table = table.reset_index(drop=all(name is None or name in table for name in table.index.names))
    header = list(map(str, table.columns))
    places = match_columns(header, [*REQUIRED, "repeat"], {})
    if unclear := [name for name in (*REQUIRED, *places) if len(places.get(name, ())) != 1]:
        raise InputError(
            f"{path} needs exactly one column {some(unclear, 6)}. It has {some(header, 12)}. Rename them."
        )
    ours = {found[0]: name for name, found in places.items()}
    return table.set_axis([ours.get(place, name) for place, name in enumerate(header)], axis=1)


def _numbered(path: Path, name: str, texts: pd.Series) -> np.ndarray:
    """Folds or repeats keep a number that they have, as in `Fold 3`. Other names count from 0, in order."""
    parts = texts.str.extract(r"^([^\W\d]*)[ _-]?([0-9]{1,10})(?:[.,]00?)?$")
    numbered = parts[1].notna() & ~texts.str.startswith("-")
    if numbered.all() and parts[0].str.casefold().str.strip("_").nunique() == 1:
        return parts[1].to_numpy().astype(np.int64)
    if (numbered & (parts[0] == "")).any() and not numbered.all():
        raise InputError(f"{path}: '{name}' holds {some(texts[~numbered])}. Number them 0, 1, 2, …")
    keys = texts.map(value_key)
    return pd.Index(sorted(set(keys), key=_natural)).get_indexer(keys)


def _whole(text: str) -> str:
    """A tool that holds numbers as floats writes 1 as 1.0."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", text)


def _spelled(names: pd.Series) -> pd.Series:
    return one_spelling(names.map(_whole))


def _unify(
    tables: Mapping[Path, pd.DataFrame],
    columns: Sequence[str],
    spell: Callable[[pd.Series], pd.Series],
    in_order: bool = False,
) -> list[str]:
    """Give these columns of all tables the same categories, so that their codes can be compared."""
    parts = [(table, name, table[name].cat) for table in tables.values() for name in columns]
    names = pd.concat([pd.Series(column.categories) for *_, column in parts], ignore_index=True)
    codes, categories = pd.factorize(spell(names), sort=True)
    if in_order:
        ordered = pd.Index(sorted(categories, key=_natural))
        codes, categories = ordered.get_indexer(categories)[codes], ordered
    ends = np.cumsum([len(column.categories) for *_, column in parts])
    for (table, name, column), own in zip(parts, np.split(codes, ends[:-1]), strict=True):
        table[name] = pd.Categorical.from_codes(own[column.codes], categories)
    return categories.tolist()


def _natural(text: str) -> list[str]:
    """Sorts 2 before 10."""
    return [part.zfill(20) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text))]


def _scans(table: pd.DataFrame) -> pd.DataFrame:
    return table[["image", "patient", "label"]].drop_duplicates().sort_values("image", ignore_index=True)


def _check_rows(path: Path, table: pd.DataFrame) -> None:
    if len(twice := table[table.duplicated(["fold", "repeat", "image"])]):
        raise InputError(
            f"{path} has {some(twice['image'])} more than once in a fold. "
            "Keep one row for each scan, or tell trainings apart with a column 'repeat'."
        )
    scans = _scans(table)
    if len(torn := scans["image"][scans["image"].duplicated()]):
        raise InputError(
            f"{path} gives {some(torn)} more than one patient or label. Correct that or, if these are "
            "different scans, give each a name of its own."
        )
    sizes, runs = table.groupby("fold")["image"].nunique(), table.groupby(["fold", "repeat"]).size()
    if len(runs) > MAX_RUNS:
        raise InputError(
            f"{path}: 'fold' and 'repeat' name {len(runs):,} runs, and the limit is {MAX_RUNS:,}. "
            "Check those columns, or join small folds into larger ones."
        )
    for (fold, repeat), size in runs.items():
        if size != sizes[fold]:
            raise InputError(
                f"{path}: repeat {repeat} of fold {fold} has {size:,} of that fold's {sizes[fold]:,} scans. "
                "Repeats must test the same scans; give other splits fold numbers of their own."
            )
    labels, predictions = (table[name].unique().tolist() for name in ("label", "prediction"))
    if not set(labels) & set(predictions):
        raise InputError(
            f"{path}: the predictions ({some(predictions)}) are not among the labels ({some(labels)}). "
            "Name the classes alike in both columns."
        )


def _check_same(path: Path, table: pd.DataFrame, other_path: Path, other: pd.DataFrame) -> None:
    def refuse(how: str) -> InputError:
        return InputError(f"{path} and {other_path} differ in their {how}. {_SAME_TEST}")

    folds, other_folds = (sorted(t["fold"].unique().tolist()) for t in (table, other))
    if folds != other_folds:
        raise refuse(f"folds: the first has {some(folds, 12)}, the second {some(other_folds, 12)}")
    names = table["image"].cat.categories
    for fold in folds:
        ours, theirs = (t["image"].cat.codes[t["fold"] == fold].unique() for t in (table, other))
        alone = {"first": np.setdiff1d(ours, theirs, True), "second": np.setdiff1d(theirs, ours, True)}
        if found := [
            f"only the {which} has {some(names[codes])}" for which, codes in alone.items() if len(codes)
        ]:
            raise refuse(f"scans: in fold {fold}, {', and '.join(found)}")
    scans, other_scans = _scans(table), _scans(other)
    for name in ("patient", "label"):
        if len(rows := np.flatnonzero(scans[name] != other_scans[name])):
            ours, theirs, image = scans[name][rows[0]], other_scans[name][rows[0]], scans["image"][rows[0]]
            raise refuse(
                f"{name}s, for {plural(len(rows), 'scan')}: {image!r} has {ours!r} in the first and "
                f"{theirs!r} in the second"
            )


def _with_probabilities(path: Path, table: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    known = {value_key(name): f"p_{name}" for name in classes}
    given = {}
    candidates = table.columns.difference([*REQUIRED, "repeat"])
    for column in candidates:
        if name := known.get(value_key(_whole(_PROBABILITY.sub("", column)))):
            if name in given:
                raise InputError(f"{path} has two columns that could be '{name}'. Remove one.")
            values = table[column]
            is_text = not pd.api.types.is_numeric_dtype(values)
            given[name] = (
                to_numbers(values.astype("string").fillna(""), path)
                if is_text
                else values.to_numpy(float, na_value=np.nan)
            )
    if not given and len(candidates) >= len(classes):
        raise InputError(
            f"{path}: the columns {some(candidates)} name no class. "
            f"Call them {some(known.values())}, or remove them."
        )
    kept = table[[*REQUIRED, "repeat"]]
    if all(np.isnan(values).all() for values in given.values()):
        return kept
    for name, values in given.items():
        if (wrong := ~((values >= 0) & (values <= 1 + 1e-4))).any():
            found = "none" if np.isnan(value := values[wrong.argmax()]) else f"{value:g}"
            raise InputError(
                f"{path}: '{name}' must hold a probability from 0 to 1 in every row, but data row "
                f"{wrong.argmax() + 1} has {found}. Correct it, or remove the p_ columns."
            )
    missing = [name for name in known.values() if name not in given]
    if len(classes) == 2 and missing:
        given[missing[0]] = 1 - next(iter(given.values()))
    elif missing:
        raise InputError(
            f"{path} has no column {some(missing)}. Its labels and predictions name {some(classes, 12)}: "
            "correct any misspelt class, and give p_<class> for every class or for none."
        )
    return kept.assign(**given)
