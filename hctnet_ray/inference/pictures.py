"""An explanation as a picture."""

import io
import re

import pandas as pd
from matplotlib.font_manager import FontProperties, findfont
from PIL import Image, ImageDraw, ImageFont

from hctnet_ray.inference.evidence import Explanation
from hctnet_ray.reporting.examples import overlay
from hctnet_ray.reporting.picture import short
from hctnet_ray.runs.description import NOTICE

WIDTH, MOST_HEIGHT, GAP, LINE = 512, 768, 8, 22


def picture_name(row: int, image: str) -> str:
    """The row's number keeps apart the scans that share a name."""
    return f"{row + 1:05d}-{re.sub(r'[^A-Za-z0-9_-]+', '_', image.rpartition('/')[2])[-80:]}.png"


def draw(explanation: Explanation, answer: pd.Series, model: str) -> bytes:
    """The scan beside its maps, as a PNG. `answer` is its row of the predictions."""
    height, width = explanation.scan.shape
    scan = Image.fromarray(explanation.scan).resize(
        (WIDTH, min(max(WIDTH * height // width, 1), MOST_HEIGHT))
    )
    panels = {
        "Scan": scan,
        f"Evidence for {short(answer['prediction'])}": overlay(scan, explanation.evidence),
    }
    if explanation.attention is not None:
        panels["The Transformer's attention"] = overlay(scan, explanation.attention)
    likeliest = answer[answer.index.str.startswith("p_")].astype(float).nlargest(4)
    lines = ["    ".join(f"{short(name[2:], 16)} {share:.1%}" for name, share in likeliest.items())]
    if answer["unfamiliar"]:
        lines.append("This scan is unlike the training data. Do not rely on the answer.")
    if (weight := explanation.transformer_weight) is not None:
        lines.append(f"Fusion weights: Transformer {weight:.0%}, convolutional branch {1 - weight:.0%}")
    lines += [short(model, 110), NOTICE]

    top = GAP + LINE
    size = (GAP + len(panels) * (WIDTH + GAP), top + scan.height + 2 * GAP + LINE * len(lines))
    page = Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(page), ImageFont.truetype(findfont(FontProperties("DejaVu Sans")), 15)
    for index, (title, panel) in enumerate(panels.items()):
        left = GAP + index * (WIDTH + GAP)
        pen.text((left, GAP), title, "black", font)
        page.paste(panel, (left, top))
    for index, line in enumerate(lines):
        shade = "grey" if index >= len(lines) - 2 else "black"
        pen.text((GAP, top + scan.height + GAP + LINE * index), line, shade, font)
    buffer = io.BytesIO()
    page.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
