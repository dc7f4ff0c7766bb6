"""`evaluation.json`: with the stored predictions, all that an evaluation's report is written from."""

from pathlib import Path
from typing import Self

import pandas as pd
from pydantic import BaseModel

from hctnet_ray.config.report import ReportSettings
from hctnet_ray.errors import InputError
from hctnet_ray.evaluation.summary import Summary
from hctnet_ray.files import read_json, require_format
from hctnet_ray.reporting.results import EntryResults, Results
from hctnet_ray.study.examples import read_examples, report_on

EVALUATION, FORMAT = "evaluation.json", 1


class Scored(BaseModel):
    method: str | None
    description: str | None


class Evaluation(BaseModel):
    format: int = FORMAT
    data: str  # a fingerprint of the scans, their labels and what was done to the probabilities
    runs: list[str]
    classes: list[str]
    entries: dict[str, Scored]  # by label
    report: ReportSettings
    synthetic: bool
    calibrated: bool
    warnings: list[str]
    notes: list[str]
    provenance: dict[str, str]

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        if not (path := folder / EVALUATION).exists():
            return None
        try:
            content = read_json(path)
            require_format(path, content["format"], FORMAT)
            return cls.model_validate(content)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged. Run `hctnet evaluate` again, with another --out.") from None

    def write_report(self, folder: Path, settings: ReportSettings) -> Summary:
        if missing := [label for label in self.entries if not predictions_path(folder, label).exists()]:
            raise InputError(f"{folder} lacks the predictions of {missing[0]}. Run `hctnet evaluate` again.")
        entries = [
            EntryResults(
                label,
                pd.read_parquet(predictions_path(folder, label)),
                method=entry.method,
                description=entry.description,
                examples=read_examples(folder, label),
            )
            for label, entry in self.entries.items()
        ]
        results = Results(
            self.classes,
            entries,
            settings,
            synthetic=self.synthetic,
            calibrated=self.calibrated,
            warnings=self.warnings,
            notes=self.notes,
            provenance=self.provenance,
        )
        return report_on(results, folder)


def predictions_path(folder: Path, label: str) -> Path:
    return folder / "predictions" / f"{label}.parquet"
