"""How files become a dataset, and how its patients are split."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from hctnet_ray.config.section import Section


class DataSettings(Section):
    patient: Literal["auto", "folder", "class-folder", "scan"] = "auto"
    """A patient is each `folder` in a class, the same but per class (`class-folder`), or each `scan`."""
    patient_pattern: str | None = None
    """Regular expression to search in each scan's path. Its groups, or its whole match, are the patient."""
    trust: Literal["folders", "headers"] | None = None
    """Who is right where the files' headers disagree about patients with the folders, names or table."""
    table: str | None = None
    """A table that gives a folder's scans their patient, label or other columns."""
    columns: dict[str, str] = Field(default_factory=dict)
    """What a table calls our columns, such as `{patient: MRN}`."""
    label_map: dict[str, str] = Field(default_factory=dict)
    """Classes to rename or merge, such as `{CNV: AMD, DRUSEN: AMD}`."""
    skip_unreadable: bool = False
    """Leave out files that cannot be read, and list them, instead of stopping."""
    independent_ids: bool = False
    """For `evaluate` and `--init-from`: an id that the earlier study also had is another patient."""

    @field_validator("patient_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"'{pattern}' is not a regular expression: {error}") from None
        return pattern

    def idle(self) -> dict[str, str]:
        if self.trust == "headers":
            return dict.fromkeys(("patient", "patient_pattern"), "data.trust is headers")
        if self.patient != "auto":
            return {"patient_pattern": f"data.patient is {self.patient}"}
        return {}


class SplitSettings(Section):
    folds: int = Field(5, ge=2, le=100)
    """Number of folds."""
    ratio: str | None = None
    """train:validation:test shares, each a whole number of folds. By default (folds − 2):1:1."""
    holdout: float | None = Field(None, gt=0, lt=1)
    """Share of patients that are `test` in every fold. The rest rotate as (folds − 1):1."""
    refit: bool = False
    """After the folds of a hold-out, train once on all but the held-out patients, and test only that."""
    group_by: str | None = None
    """A column, such as `site`, whose scans stay in one partition, as each patient's do."""
    fold_column: str | None = None
    """A column with your own folds: a fold's name, or train, validation or test."""
    table: str | None = None
    """A table with your own folds: like `splits.csv`, or with `image` or `patient`, and `fold`."""

    @field_validator("ratio")
    @classmethod
    def _has_three_shares(cls, ratio: str | None) -> str | None:
        if ratio is None:
            return None
        if not re.fullmatch(r"[1-9]\d{0,2}(:[1-9]\d{0,2}){2}", compact := ratio.replace(" ", "")):
            raise ValueError(f"'{ratio}' is not train:validation:test in whole numbers, such as \"3:1:1\"")
        return compact

    @model_validator(mode="after")
    def _refit_has_test_patients(self) -> Self:
        if self.refit and self.holdout is None and not self.own_folds:
            raise ValueError("a refit is tested on held-out patients: also set split.holdout, such as 0.2")
        return self

    @property
    def own_folds(self) -> bool:
        return bool(self.fold_column or self.table)

    def idle(self) -> dict[str, str]:
        if self.own_folds:
            return dict.fromkeys(("folds", "holdout"), "the folds are your own")
        if self.holdout is not None:
            return {"ratio": "the folds of a hold-out rotate as (folds − 1):1"}
        return {}
