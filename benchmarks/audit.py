"""How a repeated audit grows with the number of scans. The duplicate search runs in full each time.

python benchmarks/audit.py 110000 1100000

The data is synthetic: empty files, remembered with random signatures, one in fifty a copy of another.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from hctnet_ray.config.data import DataSettings
from hctnet_ray.data.audit import audit
from hctnet_ray.data.dataset import Dataset
from hctnet_ray.data.duplicates import look_alikes
from hctnet_ray.data.scans import stamp
from hctnet_ray.data.survey import Facts, memory_path, remember


def audited_before(root: Path, count: int, signatures: np.ndarray) -> Dataset:
    rows = np.arange(count)
    table = pd.DataFrame({"patient": (rows // 20).astype(str), "label": (rows // 20 % 4).astype(str)})
    table["image"] = table["patient"] + "/" + rows.astype(str) + ".png"
    for patient in table["patient"].unique():
        (root / patient).mkdir()
    for image in table["image"]:
        (root / image).touch()
    content = np.where(rows % 50 == 0, rows // 2, rows)
    digests = [f"{number:032x}" for number in content]
    facts = pd.DataFrame(
        {
            **Facts("", "", height=496, format="PNG grey")._asdict(),
            "image": table["image"],
            "stamp": [stamp(f"{root}/{image}") for image in table["image"]],
            "digest": digests,
            "file_digest": digests,
            "width": 512 + 256 * (rows % 3),
            "signature": [signature.tobytes() for signature in signatures[content]],
        }
    )
    remember(memory_path(root, root, "files"), facts)
    return Dataset(root, table)


if __name__ == "__main__":
    for count in map(int, sys.argv[1:]):
        signatures = np.random.default_rng(0).integers(0, 256, (count, 128), np.uint8)
        with tempfile.TemporaryDirectory() as scratch:
            dataset = audited_before(Path(scratch), count, signatures)
            start = time.process_time()
            audit(dataset, DataSettings(), Path(scratch)).require_usable()
            audited = time.process_time()
            look_alikes(signatures)
            search = time.process_time() - audited
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{count:,} scans: audit {audited - start:.1f} CPU s, search {search:.1f} s, {peak:.1f} GiB")
