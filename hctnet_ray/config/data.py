"""How files become a dataset, and how its patients are split."""

from pydantic import Field

from hctnet_ray.config.section import Section


class DataSettings(Section):
    skip_unreadable: bool = False
    """Leave out files that cannot be read, and list them, instead of stopping."""


class SplitSettings(Section):
    folds: int = Field(5, ge=2, le=100)
    """Number of folds."""
    ratio: str | None = None
    """train:validation:test parts, which add up to `folds`. By default (folds − 2):1:1."""
    holdout: float | None = Field(None, gt=0, lt=1)
    """Share of patients that are `test` in every fold. The rest rotate as (folds − 1):1."""
    refit: bool = False
    """After the folds of a hold-out, train once on all but the held-out patients, and test only that."""
