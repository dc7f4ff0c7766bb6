"""A table with one row per scan."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

MASKS = ("mask", "retina_mask")
SYNTHETIC_MARK = "SYNTHETIC.txt"  # beside generated scans, so that every output can say what they are


@dataclass(frozen=True)
class Dataset:
    """Scans under one root, sorted by `image` and indexed from 0.

    `table` has the text columns `image` (relative to `root`, with `#frame` where a file holds several
    scans), `patient` and `label`. It may have `eye`, `volume`, `site`, `age`, `sex`, `mask`, `retina_mask`
    and `subset` (the train or test folder that the scan came in).

    The audit adds `digest` (of the scan's content), `signature` (of its look), `height`, `width` and `group`:
    patients who must stay in one partition, because they share a scan, have one group.
    """

    root: Path
    table: pd.DataFrame
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    """What was left out or assumed on the way, as sentences without file names or patient ids."""

    def __len__(self) -> int:
        return len(self.table)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(sorted(self.table["label"].unique()))

    @property
    def labels(self) -> np.ndarray:
        """Each scan's index into `classes`."""
        return pd.Categorical(self.table["label"], self.classes).codes.astype(np.int64)
