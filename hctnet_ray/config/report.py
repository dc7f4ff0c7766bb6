"""What the statistics decide on, and what the report shows."""

from typing import Literal

from hctnet_ray.config.section import Section


class ReportSettings(Section):
    metric: Literal["oa", "os", "op"] = "oa"
    """The metric of the verdict."""
    reference: str | None = None
    """Compare every entry with this one only, instead of with each other."""
    positive: str | None = None
    """The positive class of a two-class study."""
    examples: bool = True
    """Show example scans."""
