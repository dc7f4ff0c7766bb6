"""Hand-crafted descriptors, their selection, and the classifier on top."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator, model_validator

from hctnet_ray.config.section import SEVERAL, Section

MaskValues = Annotated[tuple[NonNegativeInt, ...], SEVERAL]
Positives = Annotated[tuple[PositiveFloat, ...], SEVERAL, Field(min_length=1)]
MASK_SETTINGS = ("pixel_um", "rnfl_values", "retina_values", "choroid_values", "retina_mask_values")
"""They say how to read a data set's masks. The other settings define the descriptors."""


class FeatureSettings(Section):
    pixel_um: float | None = Field(default=None, ge=0.1, le=100)
    """Depth of a pixel in µm, for scans whose files do not state it. Without it, thickness is in pixels."""
    rnfl_values: MaskValues = Field(default=(0,), min_length=1)
    """Values of `mask` that mark the RNFL. The default is that of GOALS."""
    retina_values: MaskValues = (80,)
    """Values of `mask` that mark the other layers of the retina."""
    choroid_values: MaskValues = (160,)
    """Values of `mask` that mark the choroid. The retina reaches down to it."""
    retina_mask_values: MaskValues | None = Field(default=None, min_length=1)
    """Values of `retina_mask` that mark the retina. By default, all but 0."""
    thickness_edges_um: Positives = (58.08, 116.16, 174.24)
    """Edges between the bins of the RNFL histogram: 15, 30 and 45 pixels of a Spectralis scan."""
    thickness_edges_px: Positives = (15.0, 30.0, 45.0)
    """The same, for masks without a pixel size."""
    lbp_points: int = Field(default=8, ge=4, le=24)
    """Neighbours in a local binary pattern."""
    lbp_radii: Positives = (1.0, 2.0, 4.0)
    """Radii of the local binary patterns, in pixels. Each gives `lbp_points` + 2 features."""
    demographics: bool = True
    """Use the columns `age` and `sex`, where the data has them."""

    @field_validator("thickness_edges_um", "thickness_edges_px", "lbp_radii")
    @classmethod
    def _rising(cls, values: tuple[float, ...]) -> tuple[float, ...]:
        if any(a >= b for a, b in pairwise(values)):
            raise ValueError("list each value once, from the smallest to the largest")
        return values

    @model_validator(mode="after")
    def _small_patterns(self) -> Self:
        if self.lbp_radii[-1] > 32:
            raise ValueError("lbp_radii can be 32 pixels at most")
        return self

    def idle(self) -> dict[str, str]:
        return {"thickness_edges_px": "features.pixel_um puts thickness in µm"} if self.pixel_um else {}


class SelectionSettings(Section):
    alpha: float = Field(default=0.05, gt=0, le=1)
    """Significance level of the tests of normality, of a difference between classes, and of correlation."""
    max_correlation: float = Field(default=0.95, gt=0, le=1)
    """Drop a feature whose |r| with a stronger one is significant and above this."""


class MlpSettings(Section):
    hidden: int = Field(default=8, ge=1, le=4096)
    """Neurons in the one hidden layer."""
    optimizer: Literal["adam", "adagrad"] = "adam"
    """García et al. use adaptive gradient descent, `adagrad`."""
    lr: float = Field(default=0.01, gt=0)
    """Learning rate."""
    weight_decay: float = Field(default=1e-3, ge=0)
    """L2 penalty."""
    batch_size: int = Field(default=32, ge=1)
    """Scans in a step."""
    epochs: int = Field(default=100, ge=1)
    """Passes over the training rows, at most. The one with the lowest validation loss is kept."""
    patience: int = Field(default=20, ge=1)
    """Stop after this many epochs without a lower validation loss."""


class SvmSettings(Section):
    box_constraints: Positives = (0.1, 1.0, 10.0, 100.0)
    """Values of C to try on the validation rows."""
    kernel_scales: Positives = (0.5, 1.0, 2.0, 4.0, 8.0)
    """Widths of the Gaussian kernel to try, as multiples of the square root of the number of features."""
