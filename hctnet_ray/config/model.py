"""The sizes of a network, and where its weights start."""

from typing import Literal

from pydantic import Field

from hctnet_ray.config.section import Section


class ModelSettings(Section):
    stem_stride: int = Field(1, ge=1, le=4)
    """Stride of the first convolution. The feature map is 4 × this times smaller than the input."""
    channels: int = Field(32, ge=1, le=1024)
    """Channels of the first convolution."""
    growth: int = Field(16, ge=1, le=1024)
    """Channels that each inner layer of a residual dense block adds."""
    widen: float = Field(1, ge=1, le=4)
    """Factor by which channels and growth rise from one dense block to the next, through a 1×1 layer."""
    patch_size: int = Field(4, ge=1, le=512)
    """Side of a patch of the feature map, which it must divide."""
    embedding: int = Field(192, ge=1, le=4096)
    """Width of the tokens, and of both branches' outputs."""
    depth: int = Field(12, ge=1, le=64)
    """Number of Transformer encoders."""
    heads: int = Field(3, ge=1, le=64)
    """Attention heads, which must divide the embedding."""
    mlp_ratio: int = Field(4, ge=1, le=16)
    """Width of an encoder's MLP, as a multiple of the embedding."""
    attention_scale: Literal["embedding", "head"] = "embedding"
    """Divide attention scores by the root of the whole width (equation 4) or of one head's (ViT)."""
    conv_pool: Literal["none", "max"] = "none"
    """`max` keeps each channel's largest value before the convolutional branch's linear layer."""
    norm: Literal["none", "batch"] = "none"
    """Normalisation after convolutions."""
    drop_path: float = Field(0, ge=0, lt=1)
    """Stochastic depth of the last encoder; earlier ones get less."""
    pretrained: bool = False
    """Start a timm model from its published weights. On by default if its name has a weights tag."""

    @property
    def stride(self) -> int:
        """Input pixels along one side of a cell of the feature map."""
        return 4 * self.stem_stride
