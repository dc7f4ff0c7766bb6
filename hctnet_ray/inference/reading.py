"""What the members see of a scan, by the code that prepared their training. It needs no torch."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from hctnet_ray.config.entry import Entry
from hctnet_ray.config.features import FeatureSettings
from hctnet_ray.config.input import InputSettings
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.scans import UnreadableFile
from hctnet_ray.errors import InputError
from hctnet_ray.inference.sources import Scan
from hctnet_ray.preprocessing import prepare


@dataclass
class Reading:
    """Members of a nested search may differ in their settings, so each setting has its own input."""

    scan: Scan
    pixels: np.ndarray
    prepared: dict[InputSettings, np.ndarray] = field(default_factory=dict)
    described: dict[FeatureSettings, pd.DataFrame] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read(scan: Scan, entries: Sequence[Entry]) -> Reading | str:
    """The scan's inputs, or why there are none."""
    try:
        reading = Reading(scan, scan.read())
    except UnreadableFile as error:
        return str(error)
    for size in dict.fromkeys(entry.needs_scans for entry in entries):
        if size:
            reading.prepared[size], found = prepare(reading.pixels, size.height, size.width, size.crop)
            reading.notes += [] if found else ["No retina was found, so the whole scan was used."]
    for settings in dict.fromkeys(entry.features for entry in entries if entry.needs_features):
        try:
            reading.described[settings] = _described(reading, settings)
        except InputError as error:  # such as a mask that is missing, or of another size
            return str(error)
    return reading


def _described(reading: Reading, settings: FeatureSettings) -> pd.DataFrame:
    from hctnet_ray.features.table import feature_table

    scan = reading.scan
    if scan.array is None:
        table = feature_table(Dataset(scan.root, pd.DataFrame([scan.row])), settings, None)
    else:
        with tempfile.TemporaryDirectory() as folder:
            Image.fromarray(reading.pixels).save(Path(folder, "scan.png"), compress_level=0)
            table = feature_table(
                Dataset(Path(folder), pd.DataFrame({"image": ["scan.png"]})), settings, None
            )
    reading.notes += [
        note.replace("1 of 1 scans", "the scan").replace("Their", "Its") for note in table.notes
    ]
    return table.frame
