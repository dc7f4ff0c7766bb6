"""The share of re-encoded copies that the audit finds, each filed under a patient of its own.

python benchmarks/duplicates.py CLASS_FOLDERS
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from PIL import Image

from hctnet_ray.config.data import DataSettings
from hctnet_ray.data.audit import audit
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.discovery import find_dataset
from hctnet_ray.data.scans import read_scan

SCANS = 200
ENCODINGS = [(None, 75), (None, 30), (None, 10), ((224, 224), 75)]  # size and JPEG quality

if __name__ == "__main__":
    dataset = find_dataset(Path(sys.argv[1]))
    sample = dataset.table.drop_duplicates("patient").sample(SCANS, random_state=0)["image"]
    for size, quality in ENCODINGS:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            for index, image in enumerate(sample):
                scan = Image.fromarray(read_scan(dataset.root, image))
                scan.save(root / f"{index:04}.bmp")
                scan.resize(size or scan.size).save(root / f"{index:04}.jpg", quality=quality)
            names = sorted(path.name for path in root.iterdir())
            table = pd.DataFrame({"image": names, "patient": names, "label": ""})
            groups = audit(Dataset(root, table), DataSettings(), root).dataset.table["group"].to_numpy()
        print(f"size {size or 'kept'}, quality {quality}: {(groups[::2] == groups[1::2]).sum()} of {SCANS}")
