"""How discovery, table reading and splitting grow with the number of scans.

    python benchmarks/discovery.py [--names kermany-v3-names.txt.gz] [ROWS ...]

The scans are synthetic: empty files with OCT2017's names, which discovery does not open.
Times are CPU seconds.
"""

import argparse
import gzip
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hctnet_ray.config.data import SplitSettings
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.data.layouts import read_layout
from hctnet_ray.data.splits import make_splits
from hctnet_ray.data.tables import read_table, write_csv

PAPER = SplitSettings(folds=10, ratio="1:1:8")


def timed(step: str, rows: int, work: Callable[..., Any], *arguments: Any) -> Any:
    start = time.process_time()
    result = work(*arguments)
    print(f"{rows:>10,}  {step:<34}{time.process_time() - start:6.2f} s", flush=True)
    return result


def write_scans(root: Path, rows: int) -> None:
    """Patients of very unequal size, 20 scans on average; a tenth of the scans stray to another class."""
    rng, classes = np.random.default_rng(0), ("CNV", "DME", "DRUSEN", "NORMAL")
    sizes = rng.lognormal(0, 1.2, rows // 20)
    patients = rng.choice(len(sizes), rows, p=sizes / sizes.sum())
    labels = (patients + (rng.random(rows) < 0.1)) % len(classes)
    for name in classes:
        (root / name).mkdir()
    for index, (patient, label) in enumerate(zip(patients.tolist(), labels.tolist(), strict=True)):
        path = root / f"{classes[label]}/{classes[label]}-{patient}-{index}.jpeg"
        if index % 50_000 == 0:
            (original := path).touch()
        else:
            path.hardlink_to(original)  # cheaper to make than a file


def measure(rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write_scans(root, rows)
        dataset = timed("find in a folder", rows, find_dataset, root)
        write_csv(dataset.table, root / "scans.csv")
        timed("read the table", rows, read_table, root / "scans.csv", ["image"])
        timed("find from the table", rows, find_dataset, root / "scans.csv")
    timed("split by patient", rows, make_splits, dataset, PAPER, 0)
    alone = Dataset(root, dataset.table.assign(patient=dataset.table["image"]))
    timed("split, each scan its own patient", rows, make_splits, alone, PAPER, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[110_000, 1_100_000])
    parser.add_argument("--names", type=Path, help="gzipped list of OCT2017's paths, to split as well")
    arguments = parser.parse_args()
    if arguments.names:
        names = pd.Series(gzip.decompress(arguments.names.read_bytes()).decode().splitlines())
        layout = read_layout(names)
        table = pd.DataFrame({"image": names, "patient": layout["named"], "label": layout["label"]})
        timed("split the real names", len(names), make_splits, Dataset(Path(), table), PAPER, 0)
    for rows in arguments.rows:
        measure(rows)
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


if __name__ == "__main__":
    main()
