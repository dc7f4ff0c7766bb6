"""What TensorBoard shows of a search: a curve for each trial, and the HParams page."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch.utils.tensorboard.summary import hparams

from hctnet_ray.runs.events import Events
from hctnet_ray.tuning.history import Trial

SCORE, LOSS = "search/score", "search/loss"


class TrialEvents:
    def __init__(self, folder: Path, columns: Mapping[str, str]) -> None:
        self.folder, self.columns = folder, columns
        self.open: dict[int, Events] = {}

    def __call__(self, trial: Trial) -> None:
        if trial.number not in self.open:
            self.open[trial.number] = self._begin(trial)
        writer = self.open[trial.number].writer
        if trial.steps and trial.status in ("running", "completed"):
            writer.add_scalar(SCORE, trial.steps[-1].score, len(trial.steps))
            writer.add_scalar(LOSS, trial.steps[-1].loss, len(trial.steps))
            writer.flush()
        if trial.status != "running":
            self.open.pop(trial.number).writer.close()

    def _begin(self, trial: Trial) -> Events:
        settings = {self.columns[key]: _plain(value) for key, value in trial.point.items()}
        name = re.sub(r"[^\w.,=+-]", "", ",".join(f"{key}={value}" for key, value in settings.items()))
        events = Events(self.folder / f"trial_{trial.number:02},{name[:150]}")
        # `add_hparams` would put the settings in a run of their own, apart from the curves.
        for summary in hparams(settings, {SCORE: 0, LOSS: 0}):
            events.writer._get_file_writer().add_summary(summary)
        return events


def _plain(value: Any) -> Any:
    """HParams drops what is no number, text or truth value."""
    return value if isinstance(value, int | float | str) else str(value)
