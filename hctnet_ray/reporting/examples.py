"""Right and wrong answers on single scans."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import Image

from hctnet_ray.reporting.picture import Picture, data_uri, render, short_names
from hctnet_ray.reporting.results import Example

_CLASSES = 8
_COLUMNS = 4
_BARS = 4
_SIZE = (440, 340)


def choose_examples(test: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """For each class, the right answer of median confidence and the most confident error.

    The rule is fixed, so that the examples cannot flatter. Of more than eight classes, those with the most
    errors are shown. A table without probabilities gives no rows.
    """
    columns = [f"p_{name}" for name in classes]
    if test.empty or not set(columns) <= set(test.columns):
        return test.iloc[:0]
    order = np.argsort(test[columns].to_numpy().max(axis=1), kind="stable")
    label, prediction = (pd.Index(classes).get_indexer(test[name])[order] for name in ("label", "prediction"))
    errors = np.bincount(label[label != prediction], minlength=len(classes))
    right, wrong = [], []
    for index in sorted(np.argsort(-errors, kind="stable")[:_CLASSES]):
        hits = order[(label == index) & (prediction == index)]
        right += hits[len(hits) // 2 :][:1].tolist()
        wrong += order[(label == index) & (prediction != index)][-1:].tolist()
    return test.iloc[right + wrong]


@dataclass(frozen=True)
class _Card:
    label: str
    right: bool
    images: list[str]
    bars: list[tuple[str, float]]


def examples_picture(label: str, examples: Sequence[Example], calibrated: bool = False) -> Picture:
    cards = [_card(example) for example in examples]
    groups = [[card for card in cards if card.right == right] for right in (True, False)]
    rows = [group[start : start + _COLUMNS] for group in groups for start in range(0, len(group), _COLUMNS)]
    note = (
        "For each class, the right answer of median confidence and the most confident error, "
        f"with {'calibrated' if calibrated else 'uncalibrated'} probabilities."
    )
    if any(example.evidence is not None for example in examples):
        note += " Below each scan, colour shows where the evidence for the answer lies: yellow is strongest."
    classes = list(examples[0].probabilities)
    names = dict(zip(classes, short_names(classes, 20), strict=True))
    svg = render("examples.svg.j2", cards=cards, rows=rows, names=names)
    return Picture("examples", "Right and wrong answers", note, svg, label)


def _card(example: Example) -> _Card:
    ranked = sorted(example.probabilities.items(), key=lambda pair: -pair[1])
    bars = ranked[:_BARS]
    if example.label not in dict(bars):
        bars[-1] = (example.label, example.probabilities[example.label])
    scan = Image.fromarray(example.scan)
    scan.thumbnail(_SIZE)
    images = [scan]
    if example.evidence is not None:
        images.append(overlay(scan, example.evidence))
    return _Card(example.label, ranked[0][0] == example.label, [_jpeg(image) for image in images], bars)


def overlay(scan: Image.Image, evidence: np.ndarray) -> Image.Image:
    """A grey scan, tinted by a map in [0, 1] of any size."""
    resized = Image.fromarray(np.nan_to_num(evidence).astype(np.float32)).resize(scan.size)
    heat = np.asarray(resized).clip(0, 1)[..., None]
    tint = (200, 20, 60) + heat**2 * (55, 210, -30)  # red to yellow
    grey = np.asarray(scan)[..., None]
    return Image.fromarray((grey + 0.65 * heat * (tint - grey)).astype(np.uint8))


def _jpeg(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return data_uri("image/jpeg", buffer.getvalue())
