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


def workers_over(work: Path, scans: int, epochs: int) -> tuple[dict[int, int], int, float]:
    """A worker's own memory by epoch, the store's size, and how often the workers' maps of it hold it."""
    data, out = draw_scans(work / f"scans{scans}", scans, 3, (96, 160)), work / f"study{scans}"
    by_epoch, held, store = {}, 0, 1
    for driver in watched(data, out, "--folds", 3, "--epochs", epochs, "--set=input.crop=none"):
        with suppress(psutil.Error, ValueError, IndexError):
            workers = [
                child for child in driver.children(recursive=True) if "RayTrainWorker" in child.cmdline()[0]
            ]
            maps = [worker.memory_maps() for worker in workers]
            epoch = min(len(json.loads(path.read_bytes())) for path in out.glob("runs/*/curves.json"))
            by_epoch.setdefault(epoch, max(sum(part.anonymous for part in own) for own in maps) // MIB)
            # A page that several processes share counts in each for its part only.
            stores = [part for own in maps for part in own if part.path.endswith(".npy")]
            held, store = max(held, sum(part.pss for part in stores)), stores[0].size
    return by_epoch, store // MIB, round(held / store, 2)


def many_epochs(work: Path) -> dict:
    """A private copy of a large store would show in a worker's own memory."""
    by_epoch, size, _ = workers_over(work, 400, 30)
    result = {
        f"worker, store of {size}, epoch {epoch}": by_epoch[min(n for n in by_epoch if n >= epoch)]
        for epoch in (3, 15, 27)
    }
    by_epoch, size, copies = workers_over(work, 8000, 2)
    return result | {f"worker, store of {size}, epoch 1": by_epoch[1], "shared copies": copies}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HCTNET_CACHE"] = f"{folder}/cache"
        print(json.dumps(many_epochs(Path(folder)) | many_runs(Path(folder))))


if __name__ == "__main__":
    main()
