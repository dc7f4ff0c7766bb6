"""Telling whose scan each one is. A wrong guess is a leak, so doubt stops a study."""

import re
import unicodedata

import pandas as pd

from hctnet_ray.config.data import DataSettings
from hctnet_ray.data.columns import one_spelling
from hctnet_ray.data.layouts import KNOWN_CLASSES, has_class_folders
from hctnet_ray.errors import InputError

_EYE = r"o[dsu]|[lr]e?|(?:left|right)(?:[ _-]?eyes?)?"
_DATE = r"(?:19|20)\d\d[-_.]\d\d(?:[-_.]\d\d)?|\d\d[-_.]\d\d[-_.](?:19|20)\d\d"
_VISIT = r"baseline|follow[ _-]?up|(?:visit|week|month|year|day|session)(?:[ _-]?\d+)?"
_PLACE = r"macula|dis[ck]|onh"
_BARE_DATE = r"(?<=\d[ _-])(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"  # only after a number, or it may be the id
# What stands beside a patient's id in the name of a folder for one eye or visit.
_EXAMINATION = re.compile(
    r"(?i)^(?:o[ds]|left|right)[ _.-]+(?=.*\d)|"
    rf"(?:(?:[ _.(-]+|(?<=\d)(?=[a-z]))(?:{_EYE}|{_VISIT}|{_DATE}|{_BARE_DATE}|{_PLACE}|v\d+|copy)\)?)+$"
)
_DATED = re.compile(r"^(?:19|20)\d\d[-_.]\d\d[-_.]\d\d[ _.-]+")
_SORTING = (
    rf"(?:{_EYE}|{_VISIT}|{_DATE}|{_PLACE}|images?|imgs?|(?:b[ _-]?)?scans?|oct|data|raw|dicom|"
    r"originals?|augmented|(?:pre)?processed|cropped|resized|masks?|old|new|extra|misc|jpe?gs?|pngs?|tiffs?|"
    r"mild|moderate|severe|early|late|wet|dry|spectralis|heidelberg|cirrus|zeiss|topcon|"
    rf"{'|'.join(KNOWN_CLASSES)}|(?:batch|part|fold|set|export)[ _-]?\d*)"
)
# Folders that sort a class's scans by something other than the patient.
_NO_PATIENT = rf"(?i)^{_SORTING}(?:[ _.-]+{_SORTING})*$"
_MOST_SITES = 8  # more folders above the classes may well be the patients


def tell_patients(
    scans: pd.DataFrame, layout: pd.DataFrame, settings: DataSettings, required: bool, notes: list[str]
) -> tuple[pd.Series, str]:
    """Each scan's patient or "", and the source, if there is one.

    One source serves all scans, since two may give one person two ids.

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
        return volumes.where(volumes != "", scans["file"]), ""
    sources = _sources(scans, layout, settings)
    source = max(sources, key=lambda name: (sources[name] != "").sum())  # the first, among equals
    patients = sources[source]
    unknown = patients == ""
    if source == "the folders" and settings.patient == "auto":
        patients = across_examinations(patients, notes)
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
    return unified, source if len(sources) == 1 or not unknown.all() else ""


def without_examination(folder: str) -> str:
    return _EXAMINATION.sub("", folder).strip(" _.-") or folder


def may_be_patients(folders: pd.Series) -> bool:
    """Not if they sort by eye or scanner. After a date, an equal id may be one patient or a day's first."""
    names = folders.drop_duplicates()
    dated = list(filter(_DATED.match, names.tolist()))
    undated = {without_examination(_DATED.sub("", name)) for name in dated}
    is_distinct = len(undated) == len(set(map(without_examination, dated)))
    return is_distinct and not names.str.match(_NO_PATIENT).any()


def across_examinations(folders: pd.Series, notes: list[str]) -> pd.Series:
    """`17_OD`, `OS_17` and `17 visit 2` are the patient `17`. A lone folder keeps its name."""
    names = pd.Series(folders.unique(), dtype=str)
    stems = pd.Series(list(map(without_examination, names.tolist())), dtype=str)
    joined = one_spelling(stems).duplicated(keep=False) & (stems != names)
    if not joined.any():
        return folders
    notes.append(
        f"Folders that name an eye or a visit, joined with their patient's others: {joined.sum():,}."
    )
    return folders.map(dict(zip(names, stems.where(joined, names), strict=True))).astype(str)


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
    if in_classes and may_be_patients(folders) and layout["above"].nunique() <= _MOST_SITES:
        sources["the folders"] = folders
    return sources if settings.trust == "folders" else sources | {"the headers": scans["header"]}


def search_ids(files: pd.Series, pattern: str) -> pd.Series:
    """The pattern's group `patient`, else its groups joined, else its match; "" where it finds nothing."""
    compiled = re.compile(unicodedata.normalize("NFC", pattern))

    def search(text: str) -> str:
        if not (found := compiled.search(text)):
            return ""
        if "patient" in compiled.groupindex:
            return found["patient"] or ""
        return "-".join(filter(None, found.groups())) if compiled.groups else found[0]

    def patient(file: str) -> str:
        # A pattern that was written for the name may start with ^, or take in the folders by accident.
        if (in_path := search(file)) and "/" not in in_path:
            return in_path
        in_name = search(file.rpartition("/")[2])
        return in_name if in_name and (not in_path or in_path.endswith(f"/{in_name}")) else in_path

    # macOS writes an accent as a character of its own, which is no letter to a pattern.
    return pd.Series(
        [patient(unicodedata.normalize("NFC", f)) for f in files.tolist()], files.index, dtype=str
    )
