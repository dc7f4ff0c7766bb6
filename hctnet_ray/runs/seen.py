"""The scans and patients that a model learned from, as hashes."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

from hctnet_ray.data.columns import some, value_key
from hctnet_ray.data.likeness import SIGNATURE_BITS
from hctnet_ray.errors import InputError
from hctnet_ray.files import replacing
from hctnet_ray.runs.description import intact

FILE = "seen.safetensors"  # an array for each `<column>.<key>`
# Stricter than the audit, which has the pixels to confirm a likeness with.
COPY_DISTANCE = 0.1 * SIGNATURE_BITS


def write_seen(folder: Path, scans: pd.DataFrame, key: str, ancestors: Iterable[Path]) -> None:
    """A model has also seen all that its starting weights and its extractor have."""
    arrays = _read(ancestors) | {f"signature.{key}": np.unique(_signatures(scans), axis=0)}
    for column in "digest", "patient":
        arrays[f"{column}.{key}"] = np.unique(_hashes(scans, column, key))
    with replacing(folder / FILE) as temporary:
        save_file(arrays, temporary)


def require_unseen(models: Iterable[Path], scans: pd.DataFrame, independent_ids: bool) -> None:
    """`scans` is an audited dataset's table."""
    seen = {column: np.zeros(len(scans), bool) for column in ("digest", "patient")}
    signatures = []
    for name, hashes in _read(models).items():
        column, _, key = name.partition(".")
        if column == "signature":
            signatures.append(hashes)
        else:
            seen[column] |= np.isin(_hashes(scans, column, key), hashes)
    if (same := seen["digest"] | _are_copies(_signatures(scans), signatures)).any():
        raise InputError(
            f"The models learned from {same.sum():,} of these {len(scans):,} scans, or from copies of them, "
            f"such as {some(scans['image'][same])}, so scores would be too high. Leave out their patients."
        )
    if not independent_ids and len(patients := scans["patient"][seen["patient"]].unique()):
        raise InputError(
            f"The models learned from other scans of {len(patients):,} of these patients, such as "
            f"{some(patients)}, so scores would be too high. Leave them out or, if the two data sets number "
            "their patients independently, add --independent-ids."
        )


def _read(models: Iterable[Path]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for model in models:
        with intact(model):
            arrays |= load_file(model / FILE)
    return arrays


def _signatures(scans: pd.DataFrame) -> np.ndarray:
    return np.frombuffer(b"".join(scans["signature"]), np.uint8).reshape(-1, SIGNATURE_BITS // 8)


def _are_copies(new: np.ndarray, known: list[np.ndarray]) -> np.ndarray:
    """Whether each new signature is that of a known scan, resized or compressed again."""
    from hctnet_ray.data.duplicates import look_alikes  # scipy would slow `predict`

    old = np.unique(np.concatenate([new[:0], *known]), axis=0)
    old = old[np.bitwise_count(old).sum(1) > SIGNATURE_BITS / 4]  # featureless pictures all look alike
    distinct, places = np.unique(new, axis=0, return_inverse=True)
    pairs, distances = look_alikes(np.concatenate([distinct, old]))
    copies = pairs[(distances <= COPY_DISTANCE) & (pairs[:, 1] >= len(distinct)), 0]
    return np.isin(places, copies)


def _hashes(scans: pd.DataFrame, column: str, key: str) -> np.ndarray:
    codes, values = pd.factorize(scans[column])
    # A spreadsheet drops an id's leading zeros.
    texts = (value_key(value).lstrip("0") if column == "patient" else value for value in values.tolist())
    digests = (hashlib.blake2b(text.encode(), digest_size=8, key=key.encode()).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<i8")[codes]
