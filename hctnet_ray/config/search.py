"""What `hctnet tune` searches, and for how long."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from hctnet_ray.config.section import SEVERAL, Section


class Span(Section):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("`low` must be below `high`, and above 0 on a log scale")
        return self


class TuneSettings(Section):
    trials: int = Field(24, ge=1, le=10_000)
    """Most trials of a search, the preset's own point included."""
    minutes: float | None = Field(None, gt=0)
    """Time for searching. When it is up, all trials stop but the preset's."""
    search: Literal["optuna", "random", "grid"] = "optuna"
    """`optuna` is its TPE sampler. `grid` takes three values from each range, and goes in a seeded order."""
    stopping: Literal["asha", "none"] = "asha"
    """`asha` lets the best quarter of the trials go on after an eighth, and after half, of their epochs."""
    nested: bool = False
    """Search inside each outer fold, instead of locking a fifth of the patients away."""
    inner_folds: int = Field(3, ge=2, le=100)
    """Folds of a nested search."""
    space: dict[str, Span | Annotated[list[Any], SEVERAL, Field(min_length=1)]] = Field(default_factory=dict)
    """Settings to search instead of the default ones: a list of values, or `{low, high, log}`, for each."""

    def idle(self) -> dict[str, str]:
        return {} if self.nested else {"inner_folds": "the search is not nested"}
