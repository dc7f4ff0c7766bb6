"""Keeps the report's example scans in the study, so that `report` needs neither the data nor torch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hctnet_ray.data.scans import read_scan
from hctnet_ray.files import replacing
from hctnet_ray.reporting.examples import choose_examples
from hctnet_ray.reporting.results import EntryResults, Example


def write_examples(folder: Path, root: Path, entry: EntryResults, classes: Sequence[str]) -> None:
    rows = choose_examples(entry.test, classes)
    arrays = {f"scan_{index}": read_scan(root, image) for index, image in enumerate(rows["image"])}
    arrays |= {
        "classes": np.array(classes, str),
        "labels": np.array(rows["label"], str),
        "probabilities": rows[[f"p_{name}" for name in classes]].to_numpy(np.float32),
    }
    with replacing(_path(folder, entry.label)) as temporary:
        np.savez(temporary, allow_pickle=False, **arrays)


def read_examples(folder: Path, label: str) -> list[Example]:
    if not (path := _path(folder, label)).exists():
        return []
    with np.load(path) as stored:
        classes, rows = (
            stored["classes"].tolist(),
            zip(stored["labels"], stored["probabilities"], strict=True),
        )
        return [
            Example(stored[f"scan_{index}"], str(truth), dict(zip(classes, answer.tolist(), strict=True)))
            for index, (truth, answer) in enumerate(rows)
        ]


def _path(folder: Path, label: str) -> Path:
    return folder / "examples" / f"{label}.npz"
