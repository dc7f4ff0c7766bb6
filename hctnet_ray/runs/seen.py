"""The scans and patients that a model learned from, as keyed hashes."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

from hctnet_ray.data.columns import some, value_key
from hctnet_ray.errors import InputError
from hctnet_ray.files import replacing

FILE = "seen.safetensors"  # an array for each `<column>.<key>`


def write_seen(folder: Path, scans: pd.DataFrame, key: str, ancestors: Iterable[Path]) -> None:
    """A model has also seen all that its starting weights and its extractor have."""
    arrays = {name: hashes for other in ancestors for name, hashes in load_file(other / FILE).items()}
    for column in "digest", "patient":
        arrays[f"{column}.{key}"] = np.unique(_hashes(scans, column, key))
    with replacing(folder / FILE) as temporary:
        save_file(arrays, temporary)


def require_unseen(models: Iterable[Path], scans: pd.DataFrame, independent_ids: bool) -> None:
    """`scans` is an audited dataset's table."""
    seen = {column: np.zeros(len(scans), bool) for column in ("digest", "patient")}
    for name, hashes in {n: h for model in models for n, h in load_file(model / FILE).items()}.items():
        column, _, key = name.partition(".")
        seen[column] |= np.isin(_hashes(scans, column, key), hashes)
    if (same := seen["digest"]).any():
        raise InputError(
            f"The models learned from {same.sum():,} of these {len(scans):,} scans, such as "
            f"{some(scans['image'][same])}, so scores would be too high. Leave out their patients."
        )
    if not independent_ids and len(patients := scans["patient"][seen["patient"]].unique()):
        raise InputError(
            f"The models learned from other scans of {len(patients):,} of these patients, such as "
            f"{some(patients)}, so scores would be too high. Leave them out or, if the two data sets number "
            "their patients independently, add --independent-ids."
        )


def _hashes(scans: pd.DataFrame, column: str, key: str) -> np.ndarray:
    codes, values = pd.factorize(scans[column])
    # A spreadsheet drops an id's leading zeros.
    texts = (value_key(value).lstrip("0") if column == "patient" else value for value in values.tolist())
    digests = (hashlib.blake2b(text.encode(), digest_size=8, key=key.encode()).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<i8")[codes]
