"""`hctnet features`: the hand-crafted descriptors, one row per scan."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from hctnet_ray.config.data import DataSettings
from hctnet_ray.config.features import FeatureSettings
from hctnet_ray.data.cache import cache_folder
from hctnet_ray.data.columns import some
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.data.findings import refuse, unreadable
from hctnet_ray.data.survey import survey_with_masks
from hctnet_ray.data.tables import write_csv
from hctnet_ray.errors import InputError
from hctnet_ray.features.table import feature_table
from hctnet_ray.files import local_path


def extract_features(
    data: str | Path,
    out: str | Path | None = None,
    *,
    data_settings: DataSettings | None = None,
    settings: FeatureSettings | None = None,
    progress: Callable[[int], None] | None = None,
) -> pd.DataFrame:
    """Describe the scans of a file, folder or table, and write the result to the CSV file `out`.

    The columns are `image`, then `patient` and `label` where they are known, then the descriptors.
    `attrs["notes"]` of the result says what was left out or assumed.
    """
    source, data_settings = Path(data).expanduser(), data_settings or DataSettings()
    target = _free(local_path(out), source) if out is not None else None
    cache = cache_folder()
    dataset = _readable(find_dataset(source, data_settings, labelled=False), data_settings, cache)
    table = feature_table(dataset, settings or FeatureSettings(), cache, progress=progress)

    known = [name for name in ("image", "patient", "label") if (dataset.table[name] != "").any()]
    frame = dataset.table[known].join(table.frame)
    if target:
        write_csv(frame, target)
    synthetic = ["These scans are synthetic."] if dataset.synthetic else []
    frame.attrs["notes"] = [*synthetic, *dataset.notes, *table.notes]
    return frame


def _free(out: Path, source: Path) -> Path:
    """`out`, if it is new or holds only an earlier table of descriptors."""
    if out.is_dir() or out.suffix.lower() != ".csv":
        raise InputError(
            f"The descriptors are written as CSV, and {out} is no such file. Name one: FILE.csv."
        )
    if out.exists():
        with out.open("rb") as file:
            ours = b",hurst_0_deg," in file.readline()
        if not ours or out.resolve() == source.resolve():
            raise InputError(f"{out} holds other data, which would be lost. Choose another file.")
    return out


def _readable(dataset: Dataset, settings: DataSettings, cache: Path) -> Dataset:
    facts = survey_with_masks(dataset, cache)
    broken = facts[facts["problem"] != ""]
    table = dataset.table.assign(digest=facts["digest"]).drop(broken.index).reset_index(drop=True)
    refuse([unreadable(broken, settings.skip_unreadable and not table.empty)])
    left_out = f"{len(broken):,} of {len(dataset):,} scans cannot be read and were left out"
    notes = [f"{left_out}: {some(broken['image'], 100)}."] if len(broken) else []
    return replace(dataset, table=table, notes=(*dataset.notes, *notes))
