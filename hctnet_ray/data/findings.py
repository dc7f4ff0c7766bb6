"""What can be wrong with a dataset. Each check takes the dataset's table joined with its survey."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from hctnet_ray.data.scans import split_frame
from hctnet_ray.errors import InputError

_LISTED = 100
_GIVE_PATIENTS = """\
Scans of one patient must stay on one side of every split, so say who is who, in one of these ways:
  - folders: CLASS/PATIENT/scan.png (if you have that already: --set data.patient=folder)
  - a table with the columns image and patient: --set data.table=patients.csv
    (if its patient column has another name: --set data.columns.patient=NAME)
  - a pattern that finds the id in each path: --set 'data.patient_pattern=(P\\d+)_'
  - only if no two files come from one person: --set data.patient=scan"""


@dataclass(frozen=True)
class Finding:
    kind: str
    summary: str
    """A sentence without file names or patient ids, fit for a report."""
    advice: str
    cases: tuple[tuple[str, ...], ...] = ()
    """The files or patients concerned, each case's together. For the data's owner only."""
    stops: bool = False
    """Whether a study refuses to start."""

    def describe(self, case: tuple[str, ...]) -> str:
        if self.kind == "unreadable":
            return " ".join(case)
        return ", ".join(case[:10]) + (f" and {len(case) - 10:,} more" if len(case) > 10 else "")


def refuse(found: Iterable[Finding | None]) -> None:
    """Raise for the findings that stop a command, naming every cause at once."""
    lines = []
    for finding in found:
        if finding and finding.stops:
            lines += [f"{finding.summary} {finding.advice}"]
            lines += [f"  {finding.describe(case)}" for case in finding.cases[:_LISTED]]
            if (more := len(finding.cases) - _LISTED) > 0:
                lines += [f"  and {more:,} more, which `hctnet inspect --json` lists"]
    if lines:
        raise InputError("\n".join(lines))


def unknown_labels(table: pd.DataFrame, listing: Path | None) -> Finding | None:
    """`listing` is the user's table that should have them."""
    if not (cases := _each(table["image"][table["label"] == ""])):
        return None
    advice = (
        f"Give each a label in {listing}, or leave it out. NA, N/A, NaN, null and ? are no labels."
        if listing
        else "Put each scan in its class's folder, or give a table with the columns image and label, "
        "as DATA or with --set data.table=FILE."
    )
    summary = f"There is no label for {len(cases):,} of {len(table):,} scans."
    return Finding("unknown_labels", summary, advice, cases, stops=True)


def unknown_patients(table: pd.DataFrame, teller: str) -> Finding | None:
    """`teller` is what should have told them, if anything."""
    if not (cases := _each(table["image"][table["patient"] == ""])):
        return None
    summary = f"The patient cannot be told for {len(cases):,} of {len(table):,} scans."
    cause = f"No id came from {teller}. " if teller else ""
    return Finding("unknown_patients", summary, cause + _GIVE_PATIENTS, cases, stops=True)


def unreadable(table: pd.DataFrame, skip: bool) -> Finding | None:
    if table.empty:
        return None
    advice = "Mend or remove them, or leave them out with --set data.skip_unreadable=true."
    cases = tuple(zip(table["image"], table["problem"], strict=True))
    summary = f"{counted(len(cases), 'scan')} cannot be read."
    return Finding("unreadable", summary, "Studies leave them out." if skip else advice, cases, not skip)


def blank(table: pd.DataFrame) -> Finding | None:
    if not (cases := _each(table.loc[table["blank"], "image"])):
        return None
    return Finding("blank", f"{counted(len(cases), 'scan')} with one grey level only.", "Remove them.", cases)


def identical(table: pd.DataFrame) -> Finding | None:
    if not (cases := _sets(table[~table["blank"]], "file_digest", "image")):
        return None
    frames = any(split_frame(image)[1] is not None for case in cases for image in case)
    summary = f"{counted(len(cases), 'group')} of identical {'scans' if frames else 'files'}."
    return Finding("identical", summary, "Copies stay in one partition, and each is counted.", cases)


def re_encoded(table: pd.DataFrame) -> Finding | None:
    if not (cases := _sets(table, "copy", "file_digest", show="image")):
        return None
    summary = f"{counted(len(cases), 'group')} of scans that are re-encoded or resized copies."
    return Finding("re_encoded", summary, "Copies stay in one partition, and each is counted.", cases)


def conflicting_labels(table: pd.DataFrame) -> Finding | None:
    if not (cases := _sets(table, "copy", "label", show="image")):
        return None
    summary = f"{counted(len(cases), 'scan')} with copies under different labels."
    return Finding("conflicting_labels", summary, "Each copy keeps its label; correct the wrong ones.", cases)


def shared_scans(table: pd.DataFrame) -> Finding | None:
    if not (cases := _sets(table, "group", "patient")):
        return None
    summary = f"{counted(len(cases), 'group')} of patients who share a scan."
    return Finding("shared_scans", summary, "Each group stays in one partition.", cases)


def supplied_split(table: pd.DataFrame) -> Finding | None:
    if "subset" not in table:
        return None
    if not (cases := _sets(table[table["subset"].fillna("") != ""], "group", "subset", show="patient")):
        return None
    summary = f"{counted(sum(map(len, cases)), 'patient')} with scans on both sides of the supplied split."
    advice = "Scores on that split would be too high. By default, studies pool it and split by patient."
    return Finding("supplied_split", summary, advice, cases)


def header_patients(table: pd.DataFrame, trust: str | None) -> Finding | None:
    known = table[table["header_patient"] != ""]
    cases = tuple(("one patient by the headers", *ids) for ids in _sets(known, "header_patient", "patient"))
    cases += tuple(
        ("several patients by the headers", *ids)
        for ids in _sets(known, "patient", "header_patient", show="patient")
    )
    if not cases:
        return None
    summary = f"Folders and file headers disagree about who is one patient, in {counted(len(cases), 'case')}."
    advice = "Say which is right: --set data.trust=folders or --set data.trust=headers."
    return Finding(
        "header_patients", summary, f"Studies trust the {trust}." if trust else advice, cases, not trust
    )


def no_retina(images: list[str], tried: int) -> Finding | None:
    if not images:
        return None
    summary = f"No retina was found in {len(images):,} of {counted(tried, 'scan')}."
    advice = "With input.crop=retina they are used whole. Check that they are B-scans."
    return Finding("no_retina", summary, advice, _each(images))


def size_shortcut(table: pd.DataFrame) -> Finding | None:
    sides = table[["width", "height"]]
    if len(sides.drop_duplicates()) > 16:  # cropped one by one: compare ranges of sizes
        sides = sides.apply(_quartile_ranges)
    sizes = sides["width"].astype(str) + "×" + sides["height"].astype(str)
    return _shortcut("size", sizes, table)


def format_shortcut(table: pd.DataFrame) -> Finding | None:
    return _shortcut("format", table["format"], table)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _shortcut(what: str, values: pd.Series, table: pd.DataFrame) -> Finding | None:
    """A chi-squared test on one scan of each patient and label, since a patient's scans are alike."""
    from scipy.special import chdtrc

    if values.nunique() < 2 or table["label"].nunique() < 2:
        return None
    one_each = table.sample(frac=1, random_state=0).drop_duplicates(["group", "label"]).index
    counts = table.loc[one_each, "label"].groupby(values[one_each]).value_counts().unstack(fill_value=0)
    counts = counts[counts.sum(axis=1) >= 3]  # rarer values would only inflate the statistic
    counts = counts.loc[:, counts.sum() > 0]
    if min(counts.shape) < 2:
        return None
    total = counts.to_numpy().sum()
    expected = np.outer(counts.sum(axis=1), counts.sum()) / total
    excess = (counts - expected) / np.sqrt(expected)
    chi2 = (excess.to_numpy() ** 2).sum()
    cramers_v = np.sqrt(chi2 / total / (min(counts.shape) - 1))
    if chdtrc(np.prod(np.subtract(counts.shape, 1)), chi2) >= 0.01 or cramers_v < 0.15:
        return None
    value, label = excess.stack().idxmax()
    is_label = table["label"] == label
    summary = (
        f"Image {what} predicts the class: {is_label[values == value].mean():.0%} of the {value} scans "
        f"are {label}, against {is_label.mean():.0%} of all."
    )
    advice = "A model may learn the device or export instead of the disease. Test it on data from elsewhere."
    return Finding(f"{what}_shortcut", summary, advice)


def _each(images: pd.Series | list[str]) -> tuple[tuple[str, ...], ...]:
    return tuple((image,) for image in images)


def _quartile_ranges(side: pd.Series) -> pd.Series:
    quartiles = side.groupby(np.searchsorted(side.quantile([0.25, 0.5, 0.75]), side))
    return "(" + quartiles.transform("min").astype(str) + "–" + quartiles.transform("max").astype(str) + ")"


def _sets(table: pd.DataFrame, key: str, differing: str, show: str = "") -> tuple[tuple[str, ...], ...]:
    """For each `key` that has several values of `differing`, its values of `show`."""
    keys = table[[key, differing]][table[key].duplicated(keep=False)].drop_duplicates()[key]
    rows = table[table[key].isin(keys[keys.duplicated()].unique())]
    sets: dict[object, set[str]] = {}
    for owner, value in zip(rows[key].tolist(), rows[show or differing].tolist(), strict=True):
        sets.setdefault(owner, set()).add(value)
    return tuple(sorted(tuple(sorted(values)) for values in sets.values()))
