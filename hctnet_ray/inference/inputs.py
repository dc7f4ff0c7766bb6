"""From readings to a member's inputs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hctnet_ray.config.entry import Entry
from hctnet_ray.inference.reading import Reading
from hctnet_ray.methods.interface import Inputs


def inputs_of(readings: Sequence[Reading], entry: Entry, needed: Sequence[str]) -> Inputs:
    """`needed` are the features that the member reads."""
    size = entry.needs_scans
    scans = np.stack([reading.prepared[size] for reading in readings]) if size else None
    if not entry.needs_features:
        return Inputs(scans)
    frames = [_completed(reading, reading.described[entry.features], needed) for reading in readings]
    # Only the features that all have: the model then refuses scans that lack one, whatever their batch.
    return Inputs(scans, pd.concat(frames, join="inner", ignore_index=True))


def _completed(reading: Reading, frame: pd.DataFrame, needed: Sequence[str]) -> pd.DataFrame:
    """As in training, one scan without a mask among others that have one gets the median thickness."""
    from hctnet_ray.features.thickness import PREFIX

    if "sex_female" in frame and frame["sex_female"].isna().all():  # an empty cell is no word and no code
        frame = frame.assign(sex_code=np.nan)
    if reading.scan.among_segmented and not any(name.startswith(PREFIX) for name in frame):
        frame = frame.assign(**{name: np.nan for name in needed if name.startswith(PREFIX)})
    return frame
