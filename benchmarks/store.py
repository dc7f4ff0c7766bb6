"""Building a store, against one pass of torchvision's ImageFolder with the same resize and cores.

python benchmarks/store.py CLASS_FOLDERS
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from hctnet_ray.config.data import DataSettings
from hctnet_ray.config.input import InputSettings
from hctnet_ray.data import dali
from hctnet_ray.data.audit import audit
from hctnet_ray.data.cores import cores
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.data.store import build_store

SIZE, TRIES = 224, 3


def seconds(work: Callable[[], object]) -> tuple[float, float]:
    """CPU time, worker processes included, and wall time."""
    cpu, wall = sum(os.times()[:4]), time.perf_counter()
    work()
    return sum(os.times()[:4]) - cpu, time.perf_counter() - wall


def main(folder: Path, cache: Path) -> None:
    dataset = audit(find_dataset(folder), DataSettings(), cache).dataset

    def image_folder() -> None:
        steps = transforms.Compose([transforms.Resize((SIZE, SIZE)), transforms.ToTensor()])
        for _ in DataLoader(ImageFolder(folder, steps), batch_size=32, num_workers=cores()):
            pass

    def store(crop: str = "none") -> None:
        empty = Path(tempfile.mkdtemp(dir=cache))
        build_store(dataset, InputSettings(height=SIZE, width=SIZE, crop=crop), empty)

    def stand_in() -> None:
        with patch.object(dali, "installed", lambda: False):
            store()

    works = {
        "ImageFolder": image_folder,
        "store": store,
        "store without DALI": stand_in,
        "store with the retina crop": lambda: store("retina"),
    }
    print(f"{len(dataset):,} scans at {SIZE}×{SIZE} on {cores()} cores, ms a scan, best of {TRIES}")
    for name, work in works.items():
        cpu, wall = (
            min(times) * 1e3 / len(dataset)
            for times in zip(*(seconds(work) for _ in range(TRIES)), strict=True)
        )
        print(f"{name:28} CPU {cpu:5.2f}  wall {wall:5.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
