"""What every group of settings has in common."""

from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict


class Section(BaseModel):
    """Immutable settings. A field's docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    def idle(self) -> dict[str, str]:
        """The fields that have no effect given the others, each with the reason."""
        return {}


def _several(value: Any) -> Any:
    if value is None:
        return ()
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


SEVERAL = BeforeValidator(_several)  # lets a list be written as `1` or `1,2`
