"""What a network is shown."""

from typing import Literal

from pydantic import Field

from hctnet_ray.config.section import Section


class InputSettings(Section):
    height: int = Field(224, ge=16, le=2048)
    """Rows of the network's input."""
    width: int = Field(224, ge=16, le=2048)
    """Columns of the network's input."""
    scale: float | None = Field(None, gt=0, le=1)
    """Take height and width as this share of the scans' median size."""
    crop: Literal["none", "retina"] = "none"
    """`retina` flattens the retina and crops to it before resizing."""

    def idle(self) -> dict[str, str]:
        return dict.fromkeys(("height", "width"), "input.scale sets the size") if self.scale else {}
