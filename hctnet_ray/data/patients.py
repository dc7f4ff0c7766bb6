"""Telling whose scan each one is. A wrong guess is a leak, so doubt stops a study."""

import re

import pandas as pd

from hctnet_ray.config.data import DataSettings
from hctnet_ray.data.columns import one_spelling, some
from hctnet_ray.data.layouts import KNOWN_CLASSES, has_class_folders
from hctnet_ray.errors import InputError

# Folders that sort a class's scans by something other than the patient.
_NO_PATIENT = (
    r"(?i)^(?:o[dsu]|[lr]e?|(?:left|right)(?:[ _-]?eyes?)?|images?|imgs?|(?:b[ _-]?)?scans?|oct|data|raw|"
    r"originals?|augmented|(?:pre)?processed|cropped|resized|masks?|old|new|extra|misc|jpe?gs?|pngs?|tiffs?|"
    r"macula|dis[ck]|onh|mild|moderate|severe|early|late|wet|dry|baseline|follow[ _-]?up|"
    rf"spectralis|heidelberg|cirrus|zeiss|topcon|{'|'.join(KNOWN_CLASSES)}|"
    r"(?:visit|batch|part|fold|set|week|month|year|day|session|export)[ _-]?\d*|"
    r"(?:19|20)\d\d[-_.]\d\d(?:[-_.]\d\d)?|\d\d[-_.]\d\d[-_.](?:19|20)\d\d)$"
)

_HOW = """Scans of one patient must stay on one side of every split, so say who is who, in one of these ways:
  - folders: CLASS/PATIENT/scan.png (if you have that already: --set data.patient=folder)
  - a table with the columns image and patient: --set data.table=patients.csv
    (if its patient column has another name: --set data.columns.patient=NAME)
  - a pattern that finds the id in each path: --set 'data.patient_pattern=(P\\d+)_'
  - only if no two files come from one person: --set data.patient=scan"""


def tell_patients(
    scans: pd.DataFrame, layout: pd.DataFrame, settings: DataSettings, required: bool, notes: list[str]
) -> pd.Series:
    """Each scan's patient, all from one source, since two sources may give one person two ids.

    `scans` has `image`, `file`, `label`, `header` (the header's id) and, if a table gave it, `patient`.
    """
    if settings.patient == "scan" and settings.trust != "headers":
        if required and ("patient" in scans or (layout["named"] != "").all()):
            raise InputError(
                "data.patient=scan would put one patient's scans on both sides of a split, though the "
                f"{'table tells' if 'patient' in scans else 'names tell'} the patients. Unset it."
            )
        notes.append("Each file was declared its own patient. If that is untrue, the scores are optimistic.")
        volumes = scans.get("volume", scans["file"])  # the slices of one volume are one person's
        return volumes.where(volumes != "", scans["file"])
    sources = _sources(scans, layout, settings)
    source = max(sources, key=lambda name: (sources[name] != "").sum())  # the first, among equals
    patients = sources[source]
    unknown = patients == ""
    if required and unknown.any():
        raise InputError(
            f"The patient cannot be told for {unknown.sum():,} of {len(scans):,} scans, such as "
            f"{some(scans['image'][unknown])}"
            + (f": {source} gave none. " if len(sources) == 1 or not unknown.all() else ". ")
            + _HOW
        )
    unified = one_spelling(patients)
    if merged := patients.nunique() - unified.nunique():
        notes.append(f"Patient ids merged with one that differs only in letter case or spacing: {merged:,}.")
    if source == "the folders" and not unknown.any():
        notes.append("Each folder at the patients' level was taken as one patient.")
        if shared := (scans["label"].groupby(unified).nunique() > 1).sum():
            notes.append(
                f"Folder names that occur in several classes, each taken as one patient: {shared:,}. "
                "If each class numbers its patients anew, set data.patient=class-folder."
            )
    return unified


def _sources(scans: pd.DataFrame, layout: pd.DataFrame, settings: DataSettings) -> dict[str, pd.Series]:
    if settings.trust == "headers":
        return {"the headers": scans["header"]}
    in_classes = has_class_folders(scans["label"], layout)
    folders = layout["below" if in_classes else "top"]
    if settings.patient == "folder":
        return {"the folders": folders}
    if settings.patient == "class-folder":
        return {"the folders": (scans["label"] + "/" + folders).where(folders != "", "")}
    if settings.patient_pattern:
        return {"data.patient_pattern": search_ids(scans["file"], settings.patient_pattern)}
    if "patient" in scans:
        return {"the table": scans["patient"]}
    sources = {"the names": layout["named"]}
    if in_classes and not folders.drop_duplicates().str.match(_NO_PATIENT).any():
        sources["the folders"] = folders
    return sources | {"the headers": scans["header"]}


def search_ids(files: pd.Series, pattern: str) -> pd.Series:
    """The pattern's group `patient`, else its groups joined, else its match; "" where it finds nothing."""
    compiled = re.compile(pattern)

    def patient(file: str) -> str:
        # The name alone is tried too, so that a pattern may start with ^.
        if not (found := compiled.search(file) or compiled.search(file.rpartition("/")[2])):
            return ""
        if "patient" in compiled.groupindex:
            return found["patient"] or ""
        return "-".join(filter(None, found.groups())) if compiled.groups else found[0]

    return pd.Series([patient(file) for file in files.tolist()], files.index, dtype=str)
