"""What TensorBoard shows of a run. Ray Train writes no events itself."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from hctnet_ray.evaluation.metrics import overall

TAGS = {
    "train_loss": "loss/train",
    "validation_loss": "loss/validation",
    "validation_oa": "validation/oa",
    "validation_os": "validation/os",
    "validation_op": "validation/op",
    "lr": "train/lr",
    "images_per_s": "train/images_per_s",
}


class Events:
    """Replaces a folder's events. A resumed run adds its earlier epochs again, for one unbroken curve."""

    def __init__(self, folder: Path) -> None:
        for stale in folder.glob("events.out.tfevents.*"):
            stale.unlink()
        self.writer = SummaryWriter(str(folder))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.writer.close()

    def add_epochs(self, rows: Sequence[Mapping[str, Any]]) -> None:
        for row in rows:
            for column, tag in TAGS.items():
                if row.get(column) is not None:
                    self.writer.add_scalar(tag, row[column], row["epoch"])
        self.writer.flush()

    def add_scores(self, role: str, counts: np.ndarray, classes: Sequence[str], epoch: int) -> None:
        """Of the model that was kept."""
        for name, value in overall(counts).items():
            self.writer.add_scalar(f"final_{role}/{name}", value, epoch)
        self.writer.add_image(f"confusion/{role}", _drawn(counts, classes), epoch, dataformats="HWC")


def _drawn(counts: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """With Pillow: importing matplotlib would add a second to every run."""
    from PIL import Image, ImageDraw, ImageFont

    cell, margin, font = 72, 110, ImageFont.load_default(14)
    image = Image.new("RGB", (margin + cell * len(classes), 44 + cell * len(classes)), "white")
    draw = ImageDraw.Draw(image)
    draw.text((4, 4), "rows: true class; columns: predicted", "grey", font)
    for true, name in enumerate(classes):
        top = 44 + cell * true
        draw.text((margin - 6, top + cell / 2), name[:12], "black", font, "rm")
        draw.text((margin + cell * (true + 0.5), 34), name[:8], "black", font, "mm")
        for predicted, count in enumerate(counts[true]):
            left, share = margin + cell * predicted, count / max(counts[true].sum(), 1)
            shade = tuple(round(248 - share * drop) for drop in (225, 165, 95))
            draw.rectangle((left, top, left + cell - 2, top + cell - 2), shade)
            draw.text(
                (left + cell / 2, top + cell / 2), str(count), "white" if share > 0.5 else "black", font, "mm"
            )
    return np.asarray(image)
