"""What people call a table's columns, and how they spell its values."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from hctnet_ray.errors import InputError

_SYNONYMS = {
    "image": "imagepath imagefile imagename imageid img imgname imgpath file filename filepath path scan",
    "patient": "patientid patientno patientnumber patid subject subjectid participant participantid",
    "label": "class classname classlabel diagnosis truelabel groundtruth",
    "prediction": "predicted predictedlabel predictedclass pred",
    "eye": "laterality",
    "volume": "volumeid",
    "site": "siteid",
    "age": "ageyears",
    "sex": "gender",
    "mask": "maskpath maskfile layermask rnflmask",
    "retina_mask": "retinamaskpath",
    "subset": "split",
}


def column_key(name: str) -> str:
    """`Patient ID`, `patient_id` and `PatientId` have one key."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def match_columns(
    header: Sequence[str], wanted: Iterable[str], mapped: Mapping[str, str]
) -> dict[str, list[int]]:
    """Where each wanted column may be: under the user's name for it, else its own, else a synonym."""
    keys = [column_key(cell) for cell in header]
    taken = {column_key(theirs) for theirs in mapped.values()}
    found = {}
    for name in wanted:
        if name in mapped:
            choices = [{column_key(mapped[name])}]
        else:
            choices = [{column_key(name)} - taken, set(_SYNONYMS.get(name, "").split()) - taken]
        for choice in choices:
            if places := [place for place, key in enumerate(keys) if key in choice and header[place]]:
                found[name] = places
                break
    return found


def value_key(value: str) -> str:
    """Values that differ only in letter case, spacing, a full stop or the coding of letters have one key."""
    visible = unicodedata.normalize("NFKC", value).replace("\0", "").replace("\u200b", "")
    key = " ".join(visible.casefold().split())
    if key.endswith(".0") and key[:-2].isdecimal():  # as pandas writes a whole number in a column with gaps
        return key[:-2]
    return key.removesuffix(".") or key


def one_spelling(values: pd.Series) -> pd.Series:
    """Replace each value with the commonest spelling of its `value_key`."""
    codes, spellings = pd.factorize(values, sort=True)
    texts = spellings.tolist()
    keys = [value_key(text) for text in texts]
    chosen: dict[str, str] = {}
    for index in np.argsort(-np.bincount(codes), kind="stable").tolist():
        chosen.setdefault(keys[index], unicodedata.normalize("NFC", " ".join(texts[index].split())))
    return pd.Series([chosen[key] for key in keys], dtype=str).take(codes).set_axis(values.index)


def to_numbers(column: pd.Series, path: Path) -> np.ndarray:
    """A text column as floats. A comma is a decimal mark, and an empty cell is NaN."""
    text = column.str.replace(",", ".", regex=False).mask(column.isin(["", "NA", "N/A", "n/a"]))
    try:
        return pa.array(text, from_pandas=True).cast(pa.float64()).to_numpy(zero_copy_only=False).copy()
    except pa.ArrowInvalid:
        wrong = column[text.notna() & pd.to_numeric(text, errors="coerce").isna()]
        raise InputError(
            f"{path}: the column '{column.name}' must hold numbers, but has {some(wrong)}. "
            "Write plain numbers, such as 0.25 or 0,25."
        ) from None


def some(values: Iterable[object], limit: int = 3) -> str:
    """The first few distinct values, quoted for a message."""
    distinct = list(dict.fromkeys(values))
    shown = ", ".join(repr(str(value)[:200]) for value in distinct[:limit])
    return shown + (f" and {len(distinct) - limit:,} more" if len(distinct) > limit else "")
