"""A prediction table as arrays, and its counts for each patient in each run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from hctnet_ray.errors import InputError

Run = tuple[int, int]  # fold, repeat


@dataclass(frozen=True)
class Cells:
    """Every (run, patient) with scans, in that order."""

    runs: tuple[Run, ...]
    patients: int  # in the whole study, so that entries line up
    run: np.ndarray  # (cells,) index into `runs`
    patient: np.ndarray  # (cells,)

    @cached_property
    def folds(self) -> tuple[int, ...]:
        return tuple(sorted({fold for fold, _ in self.runs}))

    @cached_property
    def fold_of_run(self) -> np.ndarray:
        return np.searchsorted(self.folds, [fold for fold, _ in self.runs])

    @cached_property
    def trainings(self) -> tuple[int, ...]:
        """What counts as an independent training: a fold or, in a single hold-out, a repeat."""
        return self.folds if len(self.folds) > 1 else tuple(repeat for _, repeat in self.runs)

    @cached_property
    def training_of_run(self) -> np.ndarray:
        return self.fold_of_run if len(self.folds) > 1 else np.arange(len(self.runs))

    @cached_property
    def tests_of_patient(self) -> np.ndarray:
        """(patients,) how many trainings were scored on each."""
        pairs = pd.unique(self.patient * len(self.trainings) + self.training_of_run[self.run])
        return np.bincount(pairs // len(self.trainings), minlength=self.patients)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each run's share in the mean. Folds count equally, however many repeats they have."""
        return 1 / (np.bincount(self.fold_of_run)[self.fold_of_run] * len(self.folds))


@dataclass(frozen=True)
class ScoredScans:
    """One entry's predictions. Classes are indices."""

    cells: Cells
    cell: np.ndarray  # (rows,)
    label: np.ndarray
    prediction: np.ndarray
    classes: int
    probabilities: np.ndarray | None = None  # (rows, classes)
    images: int = 0  # distinct ones

    def count(self, classes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """(cells, classes) counts of a class index given for each row."""
        size = len(self.cells.run) * self.classes
        counts = np.bincount(self.cell * self.classes + classes, weights, size)
        return counts.reshape(-1, self.classes).astype(float, copy=False)

    @cached_property
    def margins(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(cells, classes) counts of correct, true and predicted labels."""
        hits = self.count(self.label, self.label == self.prediction)
        return hits, self.count(self.label), self.count(self.prediction)

    def rows_by_run(self) -> Iterator[np.ndarray]:
        run = self.cells.run[self.cell]
        return (np.flatnonzero(run == index) for index in range(len(self.cells.runs)))

    def by_patient(self) -> "ScoredScans | None":
        """One row per patient with one label: the class of highest mean probability, or of most votes."""
        _, actual, support = self.margins
        patient, size = self.cells.patient, self.cells.patients
        labels = sum(np.bincount(patient, column, size) > 0 for column in actual.T)
        kept = np.asarray(labels)[patient] == 1
        if len(np.unique(self.cells.run[kept])) < len(self.cells.runs):
            return None
        if self.probabilities is not None:
            support = np.column_stack([np.bincount(self.cell, column) for column in self.probabilities.T])
        cells = Cells(self.cells.runs, size, self.cells.run[kept], patient[kept])
        return ScoredScans(
            cells, np.arange(kept.sum()), actual[kept].argmax(1), support[kept].argmax(1), self.classes
        )


def patient_index(tables: Iterable[pd.DataFrame]) -> pd.Index:
    """Every patient of these tables, in an order that does not depend on the order of rows."""
    names = {str(name) for table in tables if len(table) for name in table["patient"].unique()}
    return pd.Index(sorted(names))


def encode(table: pd.DataFrame, classes: Sequence[str], patients: pd.Index) -> ScoredScans:
    """Turn a table that has rows into arrays."""
    fold, folds = pd.factorize(table["fold"].to_numpy(np.int64), sort=True)
    repeats = table["repeat"].to_numpy(np.int64) if "repeat" in table else np.zeros_like(fold)
    repeat, repeats = pd.factorize(repeats, sort=True)
    run, pairs = pd.factorize(fold * len(repeats) + repeat, sort=True)
    runs = tuple((int(folds[pair // len(repeats)]), int(repeats[pair % len(repeats)])) for pair in pairs)
    cell, keys = pd.factorize(run * len(patients) + _indices(table["patient"], patients), sort=True)
    names = pd.Index(classes)
    return ScoredScans(
        Cells(runs, len(patients), *np.divmod(keys, len(patients))),
        cell,
        _indices(table["label"], names),
        _indices(table["prediction"], names),
        len(classes),
        _probabilities(table, classes),
        table["image"].nunique(),
    )


def _indices(column: pd.Series, known: pd.Index) -> np.ndarray:
    codes, values = pd.factorize(column)
    if (codes < 0).any():
        raise InputError(f"The column '{column.name}' is empty in {(codes < 0).sum()} rows. Fill it in.")
    indices = known.get_indexer([str(value) for value in values])
    if (indices < 0).any():
        raise InputError(
            f"The {column.name} '{values[indices.argmin()]}' is not a class. Use one of: {', '.join(known)}."
        )
    return indices[codes]


def _probabilities(table: pd.DataFrame, classes: Sequence[str]) -> np.ndarray | None:
    columns = [f"p_{name}" for name in classes]
    if not all(column in table for column in columns):
        return None
    probabilities = table[columns].to_numpy(float)
    return probabilities if np.isfinite(probabilities).all() else None
