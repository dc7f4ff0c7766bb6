"""The tables that say what was run, on what, and at what cost."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd

from hctnet_ray.evaluation.summary import Summary
from hctnet_ray.reporting.results import EntryResults, Results
from hctnet_ray.reporting.table import Cell, Table, count, number

ROLES = ("train", "validation", "test")


def fold_columns(splits: pd.DataFrame) -> list[str]:
    return [name for name in splits.columns if name.startswith("fold_")]


def data_table(results: Results) -> Table | None:
    blocks: dict[str, list[list[Cell | None]]] = {}
    records = []
    for fold, role, rows in _partitions(results):
        scans = rows["label"].value_counts()
        patients = rows.drop_duplicates()["label"].value_counts()
        sizes = [(name, scans.get(name, 0), patients.get(name, 0)) for name in results.classes]
        sizes.append(("All classes", len(rows), rows["patient"].nunique()))
        records += [(fold, role, *size) for size in sizes]
        cells = [Cell(f"{n:,}", detail=f"{p:,}") for _, n, p in sizes]
        block = blocks.setdefault(fold, [])
        block.append([None if block else Cell(fold), Cell(role), *cells])
    if not blocks:
        return None
    return Table(
        "data",
        "Scans and patients by class and fold",
        ["Fold", "Role", *results.classes, "All classes"],
        list(blocks.values()),
        "Scans, with their patients in small print. A patient with scans of several classes counts in each.",
        words=2,
        tidy=pd.DataFrame(records, columns=["Fold", "Role", "Class", "Scans", "Patients"]),
    )


def _partitions(results: Results) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """The `patient` and `label` of each fold's roles; of its test scans alone if the splits are unknown."""
    if results.splits is not None:
        scans = results.splits[["patient", "label"]].astype("category")
        yield "All", "", scans
        for name in fold_columns(results.splits):
            for role in ROLES:
                if len(rows := scans[results.splits[name] == role]):
                    yield name.removeprefix("fold_"), role, rows
    elif len(test := max((entry.test for entry in results.entries), key=len)):
        for fold, rows in test[["fold", "image", "patient", "label"]].groupby("fold"):
            yield str(fold), "test", rows.drop_duplicates("image")[["patient", "label"]]


def confusion_frame(summary: Summary) -> pd.DataFrame:
    rows = [
        (label, fold, truth, predicted, counts[i, j])
        for label, scores in summary.methods.items()
        for fold, counts in scores.confusions.items()
        for i, truth in enumerate(summary.classes)
        for j, predicted in enumerate(summary.classes)
    ]
    return pd.DataFrame(rows, columns=["Method", "Fold", "True class", "Predicted class", "Scans"])


def cost_table(entries: Sequence[EntryResults]) -> Table | None:
    if not any(entry.timing or entry.parameters for entry in entries):
        return None
    rows, blank = [], Cell("–", math.nan)
    for entry in entries:
        size = count(entry.parameters) if entry.parameters else blank
        hardware, times = "not timed", [blank] * 3
        if timing := entry.timing:
            hardware = timing.hardware
            times = [count(timing.batch_size), number(timing.model_ms), number(timing.preparation_ms)]
        rows.append([Cell(entry.label), Cell(hardware), size, *times])
    header = ["Method", "Hardware", "Parameters", "Batch size", "Model (ms)", "Preparation (ms)"]
    note = "Times are per image. Preparation is reading, cropping, resizing and descriptors, on one core."
    return Table("cost", "Size and time per image", header, [rows], note, words=2)


def features_table(entry: EntryResults) -> Table:
    folds = {fold: set(names) for fold, names in sorted(entry.kept_features.items())}
    times = Counter(name for names in entry.kept_features.values() for name in names)
    rows = [
        [Cell(name), *(Cell("kept", 1) if name in kept else Cell("", 0) for kept in folds.values()), count(n)]
        for name, n in times.most_common()
    ]
    total = [Cell("All features"), *(count(len(kept)) for kept in folds.values()), Cell("", math.nan)]
    header = ["Feature", *(f"Fold {fold}" for fold in folds), "Folds"]
    note = "Selection saw each fold's training rows only."
    return Table(
        f"features-{entry.label}",
        f"Features that {entry.label} kept",
        header,
        [[total], rows],
        note,
        folded=True,
    )


def settings_table(entries: Sequence[EntryResults]) -> Table | None:
    values: dict[str, dict[str, list[str]]] = {}
    configured = [entry for entry in entries if entry.settings]
    for entry in configured:
        for section, settings in entry.settings.items():
            for key, value in settings.items():
                values.setdefault(f"{section}.{key}", {}).setdefault(_setting(value), []).append(entry.label)
    rows = [
        [Cell(key), Cell(value), Cell("all" if len(labels) == len(configured) else ", ".join(labels))]
        for key in sorted(values)
        for value, labels in values[key].items()
    ]
    return (
        Table("settings", "Settings", ["Setting", "Value", "Methods"], [rows], words=3, folded=True)
        if rows
        else None
    )


def _setting(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_setting, value))
    return "unset" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
