"""`runs/<fingerprint>/`: the source of truth for one run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from hctnet_ray.files import read_json, replacing

FORMAT = 1
CHECKPOINTS, CURVES = "checkpoints", "curves.json"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of(cls, study: Path, fingerprint: str) -> "RunFolder":
        return cls(study / "runs" / fingerprint)

    @property
    def record(self) -> Path:
        """Written last: a run that has one is finished."""
        return self.path / "run.json"

    @property
    def finished(self) -> bool:
        return self.record.exists()

    @property
    def training_record(self) -> Path:
        """Written after the weights: a run that has one is trained, and lacks only its test scores."""
        return self.path / "trained-run.json"

    @property
    def trained(self) -> bool:
        return self.finished or self.training_record.exists()

    @property
    def checkpoints(self) -> Path:
        return self.path / CHECKPOINTS

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def curves(self) -> Path:
        return self.path / CURVES

    @property
    def timing(self) -> Path:
        return self.path / "timing.json"

    @property
    def error(self) -> Path:
        return self.path / "error.txt"

    def predictions(self, role: str, psnr: float | None = None) -> Path:
        return self.path / (f"{role}.parquet" if psnr is None else f"{role}-{psnr:g}dB.parquet")

    def write_predictions(self, table: pd.DataFrame, role: str, psnr: float | None = None) -> None:
        with replacing(self.predictions(role, psnr)) as temporary:
            table.to_parquet(temporary, index=False)

    def read_curves(self) -> list[dict[str, Any]]:
        """A row for each epoch so far."""
        try:
            return read_json(self.curves)
        except (FileNotFoundError, ValueError):  # a torn file is written again when its run goes on
            return []

    def read_facts(self) -> dict[str, Any]:
        return read_json(self.record)["facts"]

    def read_notes(self) -> list[str]:
        """Read what the report should say of the run: what its method noted, and any fallback."""
        record = read_json(self.record)
        return [*record["facts"].get("notes", ()), *record.get("notes", ())]
