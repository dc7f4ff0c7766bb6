"""The iterative fusion CNN, a baseline of the HCTNet paper, which gives no layers for it.

We chose VGG-16's five stages. After each, a 1×1 convolution fuses its features with the fusion of all the
stages before it. The last fusion is averaged and classified.
"""

import torch
from torch import Tensor, nn

from hctnet_ray.models.layers import ConvBlock, halve

STAGES = ((1, 2), (2, 2), (4, 3), (8, 3), (8, 3))  # multiple of `channels`, convolutions


class IFCNN(nn.Module):
    def __init__(self, classes: int, *, channels: int, norm: str) -> None:
        super().__init__()
        self.stages, self.fusions, self.halve = nn.ModuleList(), nn.ModuleList(), halve()
        before = 1
        for multiple, convolutions in STAGES:
            width = multiple * channels
            if self.stages:
                self.fusions.append(ConvBlock(before + width, width, norm == "batch", kernel=1))
            inputs = [before] + [width] * (convolutions - 1)
            self.stages.append(
                nn.Sequential(*(ConvBlock(n, width, norm == "batch") for n in inputs), halve())
            )
            before = width
        self.head = nn.Linear(before, classes)

    def forward_features(self, x: Tensor) -> Tensor:
        fused = x = self.stages[0](x)
        for index, fusion in enumerate(self.fusions, 1):
            x = self.stages[index](x)
            fused = fusion(torch.cat([self.halve(fused), x], 1))
        return fused

    def forward_head(self, features: Tensor) -> Tensor:
        return self.head(features.mean((2, 3)))

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))
