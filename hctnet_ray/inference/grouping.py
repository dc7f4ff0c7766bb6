"""One answer for each patient or volume: the class of highest mean probability, as in the report."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from hctnet_ray.errors import InputError
from hctnet_ray.inference.sources import Scan


def check_unit(per: str | None) -> str | None:
    if per not in (None, "patient", "volume"):
        raise InputError(f"Answers cannot be given per {per!r}. Use patient or volume.")
    return per


class Grouping:
    """Keeps sums only. A mean can hide a lesion in a few scans, so it also counts each class's scans."""

    def __init__(self, per: str, classes: Sequence[str]) -> None:
        self.per, self.classes = per, list(classes)
        self.sums: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(2 * len(classes) + 1))
        self.problems: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, scans: Sequence[Scan], answers: pd.DataFrame) -> None:
        probabilities = np.nan_to_num(answers[[f"p_{name}" for name in self.classes]].to_numpy())
        votes = [answers["prediction"] == name for name in self.classes]
        rows = np.column_stack([probabilities, *votes, answers["unfamiliar"]])
        for scan, row, problem in zip(scans, rows, answers["problem"], strict=True):
            self.sums[scan.row[self.per]] += row
            if problem:
                self.problems[scan.row[self.per]].append(problem)

    def frame(self) -> pd.DataFrame:
        sums = np.array(list(self.sums.values()))
        totals, votes = np.split(sums[:, :-1], 2, axis=1)
        scans = votes.sum(1).astype(int)
        means = (totals / np.where(scans, scans, np.nan)[:, None]).astype(np.float32)
        return pd.DataFrame(
            {
                self.per: list(self.sums),
                "prediction": np.where(scans, np.array(self.classes, object)[totals.argmax(1)], ""),
                **{f"p_{name}": column for name, column in zip(self.classes, means.T, strict=True)},
                "scans": scans,
                **{f"n_{name}": n for name, n in zip(self.classes, votes.T.astype(int), strict=True)},
                "unfamiliar": sums[:, -1].astype(int),
                "problem": [" ".join(self.problems[name]) for name in self.sums],
            }
        )
