"""Everything that a report is written from.

A prediction table has the columns `fold, repeat, image, patient, label, prediction` and, unless it came
from a tool that gives none, `p_<class>` for each class.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from hctnet_ray.config.report import ReportSettings


@dataclass(frozen=True)
class Timing:
    """Time per image, measured while nothing else used the device."""

    model_ms: float
    preparation_ms: float  # reading, cropping, resizing and descriptors, on one core
    batch_size: int
    hardware: str


@dataclass(frozen=True)
class Example:
    scan: np.ndarray  # (height, width) uint8
    label: str
    probabilities: Mapping[str, float]
    evidence: np.ndarray | None = None  # (height, width) in [0, 1]


@dataclass(frozen=True)
class EntryResults:
    label: str
    test: pd.DataFrame  # lacks the rows of failed runs; empty if all failed
    validation: pd.DataFrame | None = None
    method: str | None = None
    description: str | None = None  # the method as a noun phrase, for the methods paragraph
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # section → key → value
    parameters: int | None = None
    curves: pd.DataFrame | None = None  # fold, repeat, epoch, train_loss, validation_{loss,oa,os,op}, lr
    noisy: Mapping[float, pd.DataFrame] = field(default_factory=dict)  # mean PSNR in dB → test rows
    timing: Timing | None = None
    kept_features: Mapping[int, Sequence[str]] = field(default_factory=dict)  # by fold
    examples: Sequence[Example] = ()
    failed: Sequence[tuple[int, int]] = ()  # (fold, repeat) of runs without a result
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Results:
    classes: Sequence[str]
    entries: Sequence[EntryResults]
    settings: ReportSettings = field(default_factory=ReportSettings)
    splits: pd.DataFrame | None = None  # as `splits.csv`; a refit is a last fold without validation rows
    synthetic: bool = False
    calibrated: bool | None = False  # the probabilities; unknown for another tool's
    warnings: Sequence[str] = ()  # shown beside the answer
    notes: Sequence[str] = ()  # about the data
    thickness: pd.DataFrame | None = None  # `label` and the thickness descriptors, one row per scan
    searches: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # title → rows of `trials.csv`
    provenance: Mapping[str, str] = field(default_factory=dict)
