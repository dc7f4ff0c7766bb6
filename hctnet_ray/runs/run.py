"""A run, as the driver plans it and a worker receives it. Planning needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Final

import numpy as np
import pandas as pd

from hctnet_ray.config.entry import Entry
from hctnet_ray.runs.folder import RunFolder

FINAL: Final = "final"  # the place of the run that trains on all patients


@dataclass(frozen=True)
class Sources:
    """Where a method's inputs lie."""

    store: Path | None = None
    features: Path | None = None


@dataclass(frozen=True)
class Start:
    """What a network is made from, beside its settings."""

    weights: Path | None = None
    code: Path | None = None  # the folder from which a user's factory is imported
    editable: frozenset[Path] = frozenset()  # its files, unless they are of an installed package
    digest: str = ""  # of both
    model: Path | None = None  # the saved model that `weights` belong to, if they are a study's
    model_files: frozenset[Path] = frozenset()


@dataclass(frozen=True, eq=False)
class Run:
    fingerprint: str
    study: Path
    entry: Entry
    fold: int
    repeat: int
    seed: int
    scans: pd.DataFrame  # image, patient, label and digest of the whole dataset
    classes: tuple[str, ...]
    train: np.ndarray  # rows of `scans`
    validation: np.ndarray
    test: np.ndarray
    sources: Sources
    start: Start = Start()
    upstream: "Run | None" = None
    folds_before: tuple["Run", ...] = ()  # of a refit
    synthetic: bool = False

    @property
    def folder(self) -> RunFolder:
        return RunFolder.of(self.study, self.fingerprint)

    @property
    def events(self) -> Path:
        return self.study / "tensorboard" / self.entry.label / self.place

    @property
    def place(self) -> str:
        """Its name among its entry's runs, and that of its folders."""
        return FINAL if len(self.train) == len(self.scans) else place(self.fold, self.repeat)

    @property
    def name(self) -> str:
        return f"{self.entry.label} {self.place.replace('_', ' ')}"

    @property
    def waits_for(self) -> tuple["Run", ...]:
        return (*self.folds_before, *([self.upstream] if self.upstream else []))

    @property
    def epochs(self) -> int:
        """The most that it will train."""
        settings = self.entry.effective()
        return settings.get("train.epochs") or settings.get("mlp.epochs") or 1

    def labels(self, rows: np.ndarray) -> np.ndarray:
        return pd.Categorical(self.scans["label"].iloc[rows], self.classes).codes.astype(np.int64)

    def predictions(self, rows: np.ndarray, probabilities: np.ndarray) -> pd.DataFrame:
        """A prediction table, with each scan's `row` in `splits.csv`."""
        if not np.isfinite(probabilities).all():
            raise FloatingPointError("The model gives probabilities that are not numbers.")
        table = self.scans.iloc[rows][["image", "patient", "label"]].reset_index(drop=True)
        table.insert(0, "row", rows)
        table["prediction"] = np.array(self.classes, object)[probabilities.argmax(1)]
        columns = [f"p_{name}" for name in self.classes]
        return table.join(pd.DataFrame(probabilities.astype(np.float32), columns=columns))


def place(fold: int, repeat: int) -> str:
    return f"fold_{fold}" + (f"_repeat_{repeat}" if repeat else "")
