"""The driver's memory over many runs, a worker's over many epochs, and how often a node holds the store.

    python benchmarks/memory.py

It takes synthetic scans, and needs Linux. The last line is JSON, in MiB.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from width import draw_scans

MIB = 2**20


def watched(data: Path, out: Path, *options: object) -> Iterator[psutil.Process]:
    """Yields the driver once a second."""
    command = [sys.executable, "-m", "hctnet_ray", "cv", data, "--out", out, "--preset", "small", *options]
    driver = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        yield driver
        time.sleep(1)
    if driver.returncode:
        sys.exit("The study failed.")


def many_runs(work: Path) -> dict:
    data, out, seen = draw_scans(work / "few", 100, 3, (96, 160)), work / "runs", {}
    for driver in watched(
        data, out, "--repeats", 20, "--epochs", 1, "--set=input.height=32", "--set=input.width=64"
    ):
        with suppress(psutil.Error):
            seen.setdefault(len(list(out.glob("runs/*/run.json"))), driver.memory_info().rss // MIB)
    return {f"driver after {runs} runs": seen[min(n for n in seen if n >= runs)] for runs in (10, 50, 95)}


def many_epochs(work: Path) -> dict:
    data, out = draw_scans(work / "more", 400, 3, (96, 160)), work / "epochs"
    by_epoch, held = {}, (0, 0)
    for driver in watched(data, out, "--folds", 3, "--epochs", 30):
        with suppress(psutil.Error, ValueError):
            workers = [
                child for child in driver.children(recursive=True) if "RayTrainWorker" in child.cmdline()[0]
            ]
            epoch = min(len(json.loads(path.read_bytes())) for path in out.glob("runs/*/curves.json"))
            by_epoch.setdefault(epoch, max(worker.memory_info().rss for worker in workers) // MIB)
            # A page that several processes share counts in each for its part only.
            maps = [m for worker in workers for m in worker.memory_maps() if m.path.endswith(".npy")]
            held = max(held, (len(maps), sum(m.pss for m in maps)))
    store = next(work.glob("cache/stores/*.npy")).stat().st_size
    return {
        f"worker after {epochs} epochs": by_epoch[min(n for n in by_epoch if n >= epochs)]
        for epochs in (3, 15, 27)
    } | {
        "workers on the store": held[0],
        "copies of it in memory": round(held[1] / store, 2),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HCTNET_CACHE"] = f"{folder}/cache"
        print(json.dumps(many_epochs(Path(folder)) | many_runs(Path(folder))))


if __name__ == "__main__":
    main()
