"""The CNN of García et al. (arXiv 2009.04190), of which the text gives only the 128 output features.

We chose five 3×3 convolutions that double in width up to 128, each but the last followed by a pool, and a
global maximum, so that a local defect counts wherever it lies on the circle.
"""

from torch import Tensor, nn

from hctnet_ray.models.layers import ConvBlock, halve

FEATURES = 128


class GlaucomaCNN(nn.Module):
    def __init__(self, classes: int, *, channels: int, norm: str) -> None:
        super().__init__()
        widths = [1, *(min(channels * 2**index, FEATURES) for index in range(4))]
        self.stages = nn.Sequential(
            *(nn.Sequential(ConvBlock(widths[i], widths[i + 1], norm == "batch"), halve()) for i in range(4)),
            ConvBlock(widths[-1], FEATURES, norm == "batch"),
        )
        self.head = nn.Linear(FEATURES, classes)

    def forward_features(self, x: Tensor) -> Tensor:
        return self.stages(x)

    def forward_head(self, features: Tensor) -> Tensor:
        return self.head(features.amax((2, 3)))

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))
