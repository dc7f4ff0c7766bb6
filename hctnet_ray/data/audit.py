"""Reading every scan before a study does, to find what would make its result wrong."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from hctnet_ray.config.data import DataSettings
from hctnet_ray.data import findings
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.duplicates import components, find_copies
from hctnet_ray.data.findings import Finding, counted
from hctnet_ray.data.survey import survey_with_masks


@dataclass(frozen=True)
class Audit:
    dataset: Dataset
    """The readable scans, with the columns `digest`, `signature`, `height`, `width`, `format` and `group`."""
    findings: tuple[Finding, ...]
    skipped: tuple[str, ...]
    """The images that cannot be read."""

    def require_usable(self) -> None:
        """Raise where a study must not start, naming every cause at once."""
        findings.refuse(self.findings)


def audit(
    dataset: Dataset, settings: DataSettings, cache: Path, *, progress: Callable[[int], None] | None = None
) -> Audit:
    """`progress` is given the number of scans just read."""
    facts = survey_with_masks(dataset, cache, progress)
    table = dataset.table.assign(**{name: facts[name] for name in facts.columns.drop(["image", "stamp"])})
    readable = table["problem"] == ""
    unreadable, table = table[~readable], table[readable].reset_index(drop=True)
    copies = find_copies(dataset.root, table, cache)
    # A blank frame is nobody's scan: it would tie all its patients together.
    table["copy"] = np.where(table["blank"], len(table) + np.arange(len(table)), copies)
    table["group"] = _groups(table)
    found = (
        findings.unreadable(unreadable, settings.skip_unreadable and not table.empty),
        findings.header_patients(table, settings.trust),
        findings.supplied_split(table),
        findings.conflicting_labels(table),
        findings.identical(table),
        findings.re_encoded(table),
        findings.shared_scans(table),
        findings.blank(table),
        findings.size_shortcut(table),
        findings.format_shortcut(table),
    )
    notes = dataset.notes
    if len(unreadable) and settings.skip_unreadable:
        per_class = ", ".join(
            f"{label} {n}" for label, n in unreadable.groupby("label").size().items() if label
        )
        notes += (
            f"Left out as unreadable: {counted(len(unreadable), 'scan')}{per_class and f' ({per_class})'}.",
        )
    added = ("digest", "signature", "height", "width", "format", "group")
    columns = dict.fromkeys([*dataset.table.columns, *added])
    audited = replace(dataset, table=table[list(columns)], notes=notes)
    return Audit(audited, tuple(filter(None, found)), tuple(unreadable["image"]))


def _groups(table: pd.DataFrame) -> pd.Series:
    """For each scan, the first of the patients who are linked to its own by copies."""
    patient, names = pd.factorize(table["patient"], sort=True)
    owner = pd.Series(patient).groupby(table["copy"]).transform("first").to_numpy(int)
    group = components(len(names), np.column_stack([patient, owner]))
    first = np.unique(group, return_index=True)[1]
    return pd.Series(names[first[group[patient]]])
