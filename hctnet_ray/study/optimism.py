"""Notices when tuned settings are tested on the patients that chose them."""

import numpy as np

from hctnet_ray.data.splits import TEST
from hctnet_ray.runs.identity import Design

_LETTERS, _MOST = 10, 2000
WARNING = (
    "These settings were chosen by a search on patients who are tested here, so their score is optimistic. "
    "The search's own report gives the unbiased one."
)


def chosen_on(design: Design) -> str:
    """Short digests of one scan of each patient who is not always a test patient, up to a limit."""
    seen = design.dataset.table[(design.splits.roles != TEST).any(axis=0)]
    return " ".join(sorted(set(seen.groupby("patient")["digest"].min().str[:_LETTERS]))[:_MOST])


def warnings_for(design: Design, digests: str | None) -> list[str]:
    table = design.dataset.table
    choosers = table.loc[table["digest"].str[:_LETTERS].isin((digests or "").split()), "patient"]
    tested = (design.splits.roles == TEST).any(axis=0)
    return [WARNING] if np.any(tested & table["patient"].isin(choosers)) else []
