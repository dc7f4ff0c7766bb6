"""Scans described per second of one core's time, reading included.

    python benchmarks/features.py [DATA...]

It times synthetic circle scans with masks at two sizes, then a sample of each dataset given.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2

from hctnet_ray.config.features import FeatureSettings
from hctnet_ray.data.circle_phantoms import write_circle_phantoms
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.features.table import feature_table

SIZES = {"Spectralis": (496, 768), "GOALS": (800, 1100)}


def measure(name: str, source: Path) -> None:
    dataset = find_dataset(source, labelled=False)
    # So few scans stay in this process, whose CPU time is what is measured.
    rows = dataset.table.sample(100, replace=True, random_state=0)
    sample = replace(dataset, table=rows.reset_index(drop=True))
    feature_table(replace(sample, table=sample.table[:1]), FeatureSettings(), None)  # imports
    start = time.process_time()
    table = feature_table(sample, FeatureSettings(), None)
    print(
        f"{name}: {len(sample) / (time.process_time() - start):.0f} scans/s, {table.frame.shape[1]} features"
    )


def main() -> None:
    cv2.setNumThreads(1)
    for device, (height, width) in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            table = write_circle_phantoms(Path(folder), 5, 1, (height, width))
            measure(f"synthetic, {width}×{height} as {device}", table)
    for source in sys.argv[1:]:
        measure(source, Path(source))


if __name__ == "__main__":
    main()
