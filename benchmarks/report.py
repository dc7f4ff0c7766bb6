"""Time and memory of `compare` for five methods at OCT2017's size, on synthetic predictions.

python benchmarks/report.py [--format parquet|csv]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

SCANS, PATIENTS, FOLDS, METHODS = 84_484, 4_686, 10, 5
CLASSES = pa.array(["CNV", "DME", "DRUSEN", "NORMAL"])
COMMAND = "import sys; from hctnet_ray.study.compare import compare; compare(sys.argv[2:], sys.argv[1])"


def write_tables(folder: Path, suffix: str) -> tuple[list[Path], int]:
    """Ten folds that rotate as 1:1:8, so that each scan is tested eight times."""
    rng = np.random.default_rng(0)
    patient = rng.integers(PATIENTS, size=SCANS)
    label = rng.integers(len(CLASSES), size=PATIENTS)[patient]
    fold, scan = np.nonzero((patient - np.arange(FOLDS)[:, None]) % FOLDS >= 2)
    images = pa.array([f"train/scan-{p}-{row}.jpeg" for row, p in enumerate(patient)])
    shared = {
        "fold": fold,
        "image": images.take(scan),
        "patient": pa.array(patient[scan]).cast(pa.string()),
        "label": CLASSES.take(label[scan]),
    }
    paths = [folder / f"method-{index}.{suffix}" for index in range(METHODS)]
    for index, path in enumerate(paths):
        truth = np.eye(len(CLASSES))[label[scan]]
        odds = np.exp(rng.normal(size=truth.shape) + (2 + index / 10) * truth)
        shares = (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)
        columns = {f"p_{name}": shares[:, column] for column, name in enumerate(CLASSES.to_pylist())}
        table = pa.table({**shared, "prediction": CLASSES.take(shares.argmax(axis=1)), **columns})
        (pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table)(table, path)
    return paths, METHODS * len(scan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    suffix = parser.parse_args().format
    with tempfile.TemporaryDirectory() as folder:
        paths, rows = write_tables(Path(folder), suffix)
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-c", COMMAND, f"{folder}/report", *paths])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("compare failed")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(
            f"{rows:,} synthetic rows as {suffix}: {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
            f"{time.perf_counter() - start:.1f} s in all, {peak / 1e9:.2f} GB at the peak"
        )


if __name__ == "__main__":
    main()
