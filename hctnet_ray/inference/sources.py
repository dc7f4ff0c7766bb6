"""From what the caller gives (files, folders, tables, arrays) to one scan after another."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from hctnet_ray.config.data import DataSettings
from hctnet_ray.data.columns import some, value_key
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.discovery import ONE_FRAME, find_dataset
from hctnet_ray.data.header import eye_from
from hctnet_ray.data.layouts import KNOWN_CLASSES
from hctnet_ray.data.patients import across_examinations, may_be_patients
from hctnet_ray.data.scans import read_header, read_scan, reading, split_frame, vendor_of
from hctnet_ray.errors import InputError
from hctnet_ray.preprocessing.decode import decode

Source = str | PathLike[str] | np.ndarray
_KEPT = ("image", "patient", "volume", "mask", "retina_mask", "age", "sex")
_ROWS = 1024


@dataclass(frozen=True)
class Scan:
    name: str  # as the answers call it
    root: Path = Path()
    row: Mapping[str, str] = field(default_factory=dict)  # of its dataset
    array: np.ndarray | None = None
    among_segmented: bool = False  # whether its dataset gives masks or boundaries for any scan

    def read(self) -> np.ndarray:
        if self.array is None:
            return read_scan(self.root, self.row["image"])
        with reading(f"The array {self.name}"):
            return decode(self.array)


@dataclass(frozen=True)
class Listing:
    """Names only. No scan is read until its turn."""

    parts: Sequence[Scan | tuple[Dataset, str]]  # a dataset comes with what precedes its names
    notes: Sequence[str] = ()
    folders: Sequence[Path] = ()  # that were searched

    def __len__(self) -> int:
        return sum(1 if isinstance(part, Scan) else len(part[0]) for part in self.parts)

    def __iter__(self) -> Iterator[Scan]:
        for part in self.parts:
            yield from [part] if isinstance(part, Scan) else _scans(*part)


def list_scans(
    sources: Source | Iterable[Source],
    settings: DataSettings,
    classes: Collection[str],
    per: str | None = None,
) -> Listing:
    """In the order given. Scans of a lone source are named from its root, as in `splits.csv`."""
    if (
        isinstance(sources, str)
        or not isinstance(sources, Iterable)
        or (isinstance(sources, np.ndarray) and _is_one(sources))
    ):
        sources = [sources]
    given, notes = list(sources), list[str]()
    parts: list[Scan | tuple[Dataset, str]] = []
    passed = _no_scans([Path(s) for s in given if isinstance(s, str | PathLike)]) if len(given) > 1 else set()
    if passed:
        notes.append(f"Files left out, as they hold no B-scan or belong to an export: {len(passed):,}.")
    for index, source in enumerate(given):
        if isinstance(source, str | PathLike) and Path(source) in passed:
            continue
        if isinstance(source, np.ndarray) and not per:
            parts.append(Scan(str(index), array=source))
        elif isinstance(source, str | PathLike):
            parts.append(_part(Path(source), len(given) > 1, settings, classes, per, notes))
        elif per:
            raise InputError(f"Only files tell their {per}. Group the answers for arrays yourself.")
        else:
            raise InputError(f"A scan is a path or a numpy array, not a {type(source).__name__}.")
    if not parts:
        raise InputError("No scan was given. Name a file, a folder or a table.")
    paths = [Path(source).expanduser() for source in given if not isinstance(source, np.ndarray)]
    return Listing(parts, list(dict.fromkeys(notes)), [path.resolve() for path in paths if path.is_dir()])


def _no_scans(paths: Sequence[Path]) -> set[Path]:
    """A shell's pattern also names an export's photographs, and the images that its XML lists."""
    files = (path for path in paths if path.suffix.lower() not in ONE_FRAME and path.is_file())
    headers = {path: read_header(path) for path in files if vendor_of(path)}
    parts = {part for header in headers.values() for part in header.parts}
    return {path for path in paths if path in parts or (path in headers and not headers[path].frames)}


def _is_one(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" and (array.ndim < 3 or (array.ndim == 3 and array.shape[2] <= 4))


def _part(
    typed: Path,
    several: bool,
    settings: DataSettings,
    classes: Collection[str],
    per: str | None,
    notes: list[str],
) -> Scan | tuple[Dataset, str]:
    path = typed.expanduser().absolute()
    if re.search("[\ud800-\udfff]", str(typed)):
        raise InputError(f"The name {str(typed)!a} is not UTF-8. Rename it.")
    file, frame = split_frame(path.name)
    if frame is not None and not per and not path.exists() and path.with_name(file).is_file():
        plain = True
    else:  # A shell's pattern names thousands of files, and discovery takes a while for each.
        plain = path.suffix.lower() in ONE_FRAME and path.is_file() and not (per or settings.table)
    if plain:
        return Scan(typed.as_posix() if several else path.name, path.parent, {"image": path.name})
    dataset = find_dataset(path, settings, labelled=False)
    unused = ("class",) if per == "patient" else ("class", "patient")
    notes += [note for note in dataset.notes if not any(word in note for word in unused)]
    home = typed if path.is_dir() else typed.parent
    prefix = f"{home.as_posix()}/" if several and home != Path() else ""
    table = dataset.table[[name for name in _KEPT if name in dataset.table]]
    if per == "patient":
        table = table.assign(patient=_patients(dataset, path, prefix, settings, classes, notes))
    elif per:
        table = table.assign(volume=_volumes(dataset, prefix))
    return replace(dataset, table=table), prefix


def _patients(
    dataset: Dataset,
    path: Path,
    prefix: str,
    settings: DataSettings,
    classes: Collection[str],
    notes: list[str],
) -> pd.Series:
    """New scans seldom lie in class folders, so what discovery took for classes may be the patients."""
    images, patients, tops = (dataset.table[name] for name in ("image", "patient", "label"))
    known = {*KNOWN_CLASSES, *map(value_key, classes)}
    if path.is_dir() and not (settings.table or settings.patient_pattern or settings.patient == "scan"):
        firsts = tops if (tops != "").all() else images.str.replace(r"(?s)/.*", "", regex=True)
        guessed = all(not who or f"/{who}/" in image for who, image in zip(patients, images, strict=True))
        # Some files may tell their patient, as long as no folder then holds two.
        partly = (patients == "").any() and patients[patients != ""].groupby(firsts).nunique().le(1).all()
        in_folders = known.isdisjoint(map(value_key, tops.unique())) and images.str.contains("/").all()
        if in_folders and may_be_patients(firsts):
            firsts = across_examinations(firsts, [])
            if guessed or partly:
                notes.append("Each first folder was taken as one patient.")
                return prefix + firsts
            homes = firsts[patients != ""].groupby(patients).nunique()
            if not settings.trust and (homes > 1).any():
                raise InputError(
                    f"Files in several folders have one patient id, such as {some(homes.index[homes > 1])}. "
                    "Say which is right: --set data.trust=folders or --set data.trust=headers."
                )
    if (unknown := images[patients == ""]).size:
        raise InputError(
            f"The patient cannot be told for {len(unknown):,} of the scans, such as {unknown.iloc[0]!r}. "
            "Give a folder with a folder for each patient, a table with the columns image and patient, or "
            "--set 'data.patient_pattern=(P\\d+)_'."
        )
    return patients


def _volumes(dataset: Dataset, prefix: str) -> pd.Series:
    """A file of several scans, a table's `volume`, or else the scan's folder, by patient and eye."""
    table = dataset.table
    rows = zip(table["image"], table["patient"], table.get("volume", [""] * len(table)), strict=True)

    def name(image: str, patient: str, volume: str) -> str:
        if volume == split_frame(image)[0]:
            return prefix + volume
        volume = volume or f"{prefix}{image}".rpartition("/")[0] or dataset.root.name
        return volume if patient in ("", *volume.split("/")) else f"{patient}/{volume}"

    names = pd.Series([name(*row) for row in rows], table.index)
    eyes = table["eye"].map(lambda side: eye_from(side) or side) if "eye" in table else names
    return names.where(eyes.groupby(names).transform("nunique") == 1, (names + " " + eyes).str.rstrip())


def _scans(dataset: Dataset, prefix: str) -> Iterator[Scan]:
    table = dataset.table
    masked = "mask" in table and (table["mask"] != "").any()
    segmented = bool(masked or table["image"].str.contains(r"(?i)\.vol(?:#\d+)?$").any())
    for start in range(0, len(table), _ROWS):
        for row in table.iloc[start : start + _ROWS].to_dict("records"):
            name = row["image"] if Path(row["image"]).is_absolute() else prefix + row["image"]
            yield Scan(name, dataset.root, row, among_segmented=segmented)
