"""Age and sex as numbers."""

import pandas as pd

from hctnet_ray.errors import InputError

UNKNOWN = ("", "-", "?", "na", "n/a", "nan", "none", "null", "u", "unknown")
FEMALE = {
    **dict.fromkeys(("f", "female", "w", "woman"), 1.0),
    **dict.fromkeys(("m", "male", "man"), 0.0),
    **dict.fromkeys(("o", "other", "x"), float("nan")),
}


def describe_demographics(table: pd.DataFrame) -> pd.DataFrame:
    """`age_years` and `sex_female`, as far as the table has `age` and `sex`. An unknown value is NaN.

    Sex given as numbers becomes `sex_code`: nothing says which number is female, so a model trained on
    codes must not be fed words, or the reverse.
    """
    frame = pd.DataFrame(index=table.index)
    if "age" in table:
        text = _known(table["age"])
        number = text.str.extract(r"^(\d+(?:[.,]\d{1,2})?|\d+\.\d+) ?(?:y|yrs?|years?)?$", expand=False)
        years = number.str.replace(",", ".").astype(float)
        _refuse(table, "age", text[~(years <= 125)], "an age in years")
        frame["age_years"] = years
    if "sex" in table:
        text = _known(table["sex"])
        if len(text) and text.str.fullmatch(r"\d(\.0)?").all():
            frame["sex_code"] = text.astype(float)
        else:
            wrong = text[~text.isin(list(FEMALE))]
            _refuse(table, "sex", wrong, "female, male or other (or a one-digit code in every row)")
            frame["sex_female"] = text.map(FEMALE)
    return frame.astype(float)


def _known(column: pd.Series) -> pd.Series:
    text = column.dropna().astype(str).str.strip().str.lower()
    return text[~text.isin(UNKNOWN)]


def _refuse(table: pd.DataFrame, column: str, wrong: pd.Series, expected: str) -> None:
    if len(wrong):
        row = table.loc[wrong.index[0]]
        raise InputError(
            f"The {column} of {row['image']} is {str(row[column])!r}. Write {expected}, leave the cell "
            "empty, or set features.demographics=false."
        )
