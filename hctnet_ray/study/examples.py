"""Keeps the report's example scans in the study, so that `report` needs neither the data nor torch."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hctnet_ray.config.catalogue import method_spec
from hctnet_ray.data.scans import read_scan
from hctnet_ray.evaluation.summary import Summary
from hctnet_ray.files import fingerprint, replacing
from hctnet_ray.reporting.examples import choose_examples
from hctnet_ray.reporting.report import write_report
from hctnet_ray.reporting.results import EntryResults, Example, Results
from hctnet_ray.runs.run import place

if TYPE_CHECKING:
    from hctnet_ray.inference.model import TrainedModel


def explained_examples(
    root: Path,
    test: pd.DataFrame,
    classes: Sequence[str],
    model_of: "Callable[[tuple[int, int]], TrainedModel] | None",
    merged: Sequence[str],
) -> list[Example]:
    """`model_of` gives a fold and repeat's network, whose classes are called `merged` in `test`."""
    examples = []
    for row in choose_examples(test, classes).to_dict("records"):
        scan, evidence = read_scan(root, row["image"]), None
        try:
            if model_of:
                target = [index for index, name in enumerate(merged) if name == row["prediction"]]
                evidence = model_of((row["fold"], row["repeat"])).explain(scan, target).evidence
        except Exception as error:  # a user's network may do anything, and the scores matter more
            warnings.warn(f"The report's examples get no maps of their evidence: {error}", stacklevel=1)
            model_of = None
        examples.append(Example(scan, row["label"], {name: row[f"p_{name}"] for name in classes}, evidence))
    return examples


def write_examples(
    folder: Path, root: Path, entry: EntryResults, classes: Sequence[str], factory: str | None
) -> None:
    """Does nothing while the same examples are stored, since maps need torch and a few seconds."""
    path, chosen = _path(folder, entry.label), choose_examples(entry.test, classes)
    key = fingerprint(chosen.drop(columns=["image", "patient"]).astype(str).to_numpy().tolist())
    if path.exists():
        with np.load(path) as stored:
            if stored.get("key") == key:
                return

    @cache
    def model_of(run: tuple[int, int]) -> "TrainedModel":
        from hctnet_ray.inference.model import load_model

        return load_model(folder / "models" / entry.label / place(*run), factory=factory, device="cpu")

    is_network = method_spec(str(entry.method)).is_network
    examples = explained_examples(root, entry.test, classes, model_of if is_network else None, classes)
    store_examples(folder, entry.label, examples, classes, key)


def store_examples(
    folder: Path, label: str, examples: Sequence[Example], classes: Sequence[str], key: str = ""
) -> None:
    arrays = {
        "key": np.array(key),
        "classes": np.array(classes, str),
        "labels": np.array([example.label for example in examples], str),
        "probabilities": np.array([list(example.probabilities.values()) for example in examples], np.float32),
    }
    for index, example in enumerate(examples):
        arrays[f"scan_{index}"] = example.scan
        if example.evidence is not None:
            arrays[f"evidence_{index}"] = (255 * example.evidence).round().astype(np.uint8)
    with replacing(_path(folder, label)) as temporary:
        np.savez(temporary, allow_pickle=False, **arrays)


def read_examples(folder: Path, label: str) -> list[Example]:
    if not (path := _path(folder, label)).exists():
        return []
    with np.load(path) as stored:
        classes = stored["classes"].tolist()
        return [
            Example(
                stored[f"scan_{index}"],
                str(truth),
                dict(zip(classes, stored["probabilities"][index].tolist(), strict=True)),
                stored[name] / np.float32(255) if (name := f"evidence_{index}") in stored else None,
            )
            for index, truth in enumerate(stored["labels"])
        ]


def report_on(results: Results, folder: Path) -> Summary:
    """Write the report. Examples are whole scans, which someone who turns them off will not pass on."""
    summary = write_report(results, folder)
    if not results.settings.examples:  # only now, so that a refused command loses nothing
        for path in (folder / "examples").glob("*.npz"):
            path.unlink()
    return summary


def _path(folder: Path, label: str) -> Path:
    return folder / "examples" / f"{label}.npz"
