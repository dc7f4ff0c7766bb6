"""What `hctnet inspect` tells of a dataset."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from hctnet_ray import preprocessing
from hctnet_ray.data.cores import on_all_cores
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.findings import Finding
from hctnet_ray.data.scans import read_scan
from hctnet_ray.data.survey import memory_path, recall, remember

FORMAT = 1
MOST_TRACED = 2_000  # finding a retina takes several times as long as all other checks of a scan


@dataclass(frozen=True)
class Inspection:
    """Counts are of the scans that can be read."""

    images: int
    patients: int | None
    """None where some cannot be told; then `class_patients` is empty."""
    classes: dict[str, int]
    """Scans of each class."""
    class_patients: dict[str, int]
    """Patients of each class. One patient may be in several."""
    sizes: dict[str, int]
    """Scans of each width×height, the commonest first."""
    formats: dict[str, int]
    synthetic: bool
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]
    contact_sheet: Path | None

    @property
    def usable(self) -> bool:
        """Whether a study would start."""
        return not any(finding.stops for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        findings = [{**asdict(f), "cases": list(map(list, f.cases))} for f in self.findings]
        sheet = self.contact_sheet and str(self.contact_sheet)
        shaped = {"notes": list(self.notes), "findings": findings, "contact_sheet": sheet}
        return {"format": FORMAT, **vars(self), **shaped, "usable": self.usable}


def retina_sample(dataset: Dataset) -> Dataset:
    """The scans that the crop is tried on. Digests are as good as random, and survive renaming."""
    chosen = dataset.table["digest"].sort_values(kind="stable").index[:MOST_TRACED]
    return replace(dataset, table=dataset.table.loc[chosen.sort_values()].reset_index(drop=True))


def without_retina(dataset: Dataset, cache: Path, progress: Callable[[int], None]) -> list[str]:
    """The images of an audited dataset that `crop="retina"` would leave whole."""
    table = dataset.table
    path = memory_path(dataset.root, cache, f"retina{preprocessing.REVISION}")
    known = recall(path, ("digest", "found"))
    new = table[pd.Index(known["digest"]).get_indexer(table["digest"]) < 0].drop_duplicates("digest")
    progress(len(table) - len(new))
    if not new.empty:
        found = []
        for has in on_all_cores(partial(_has_retina, dataset.root), new["image"], lot=8, traced=len(new)):
            found.append(has)
            progress(1)
        new = new[["digest"]].assign(found=found)
        known = pd.concat([known, new]) if len(known) else new
        remember(path, known)
    missing = known.loc[~known["found"].astype(bool), "digest"]
    return table.loc[table["digest"].isin(missing), "image"].tolist()


def _has_retina(root: Path, image: str) -> bool:
    return preprocessing.prepare(read_scan(root, image), 16, 16, "retina")[1]
