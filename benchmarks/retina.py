"""Speed, reach, stability and error of the retina crop.

    python benchmarks/retina.py DATA [--vol FILE.vol]

DATA is a folder of B-scans. `--vol` is a Heidelberg scan whose own boundaries serve as the answer.
docs/preprocessing.md holds the results.
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.data.noise import calibrate
from hctnet_ray.data.phantoms import CLASSES, simulate
from hctnet_ray.data.scans import read_scan
from hctnet_ray.data.vendor import read_boundaries
from hctnet_ray.files import fingerprint
from hctnet_ray.preprocessing import prepare
from hctnet_ray.preprocessing.band import Band
from hctnet_ray.preprocessing.retina import locate

INPUT = (96, 240)
PSNR = 26.91


def shift(scan: np.ndarray, other: np.ndarray) -> float:
    """How far the band's edges lie apart in two versions of a scan, in rows of the input."""
    found = [locate(version) for version in (scan, other)]
    if None in found:
        return np.inf
    a, b = (Band.around(retina, len(scan)) for retina in found)
    upper = a.start - b.start
    return float(np.abs([upper, upper + a.depth - b.depth]).mean() * INPUT[0] / a.depth)


def real_scans(dataset: Dataset) -> None:
    digests = [fingerprint(image) for image in dataset.table["image"]]
    noise = calibrate(Dataset(dataset.root, dataset.table.assign(digest=digests)), PSNR, seed=0)
    rows = []
    for image, digest in zip(dataset.table["image"], digests, strict=True):
        scan = read_scan(dataset.root, image)
        start = time.process_time()
        _, found = prepare(scan, *INPUT, "retina")
        rows.append((found, 1000 * (time.process_time() - start), shift(scan, noise.add(scan, digest))))
    table = pd.DataFrame(rows, columns=["found", "CPU ms", f"input rows moved at {PSNR} dB"])
    print(f"Found in {table.pop('found').sum()} of {len(table)} scans")
    print(table.quantile([0.5, 0.95, 0.99, 1], interpolation="nearest").round(2).T)


def phantoms() -> None:
    print("Synthetic, 90 scans a size: mean error in % of the height")
    rng = np.random.default_rng(0)
    for size in [(96, 128), (496, 768), (1024, 512)]:
        truths = [simulate(label, rng, size) for label in CLASSES * 30]
        pairs = [(found, truth) for truth in truths if (found := locate(truth.scan))]
        print(f"  {size}: found {len(pairs)}")
        for name in ("top", "bottom", "baseline"):
            error = np.mean([abs(getattr(a, name) - getattr(b, name)) for a, b in pairs])
            print(f"    {name}: {100 * error / size[0]:.2f}")
    noises = (
        rng.normal(rng.uniform(0, 128), rng.uniform(2, 60), rng.integers(48, 600, 2)) for _ in range(300)
    )
    found = sum(locate(np.clip(noise, 0, 255).astype(np.uint8)) is not None for noise in noises)
    print(f"Found in {found} of 300 images of pure noise")


def vendor(path: Path) -> None:
    retina, known = locate(read_scan(path.parent, path.name)), read_boundaries(path.parent, path.name)
    for name, truth in [("top", known.ilm), ("bottom", known.bm), ("baseline", known.bm)]:
        print(f"{name}: {np.nanmean(abs(getattr(retina, name) - truth)):.2f} pixels from the scanner's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--vol", type=Path)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    real_scans(find_dataset(arguments.data, labelled=False))
    phantoms()
    if arguments.vol:
        vendor(arguments.vol)
