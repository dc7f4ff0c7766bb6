"""HCTNet (Biosensors 12(7):542, 2022), section 2.2, and the ablations of its section 3.4.

The paper gives no sizes, so they are arguments. Beyond those, we chose: 3×3 kernels, a leaky slope of 0.1,
2×2 pools, a plain sum as "direct fusion", and for the plain ViT patches that cover the same pixels as
HCTNet's. `norm`, `widen`, `conv_pool` and `drop_path` are our additions, and off in the paper's model.
"""

import math

import torch
from torch import Tensor, nn

from hctnet_ray.models.layers import ConvBlock, halve, join
from hctnet_ray.models.transformer import Transformer


class ResidualDenseBlock(nn.Module):
    """Three convolutional blocks, each fed all that came before, added to the input."""

    def __init__(self, channels: int, growth: int, norm: bool) -> None:
        super().__init__()
        self.first = ConvBlock(channels, growth, norm)
        self.second = ConvBlock(channels + growth, growth, norm)
        self.third = ConvBlock(channels + 2 * growth, channels, norm)

    def forward(self, x: Tensor) -> Tensor:
        seen = join(x, self.first(x))
        return x + self.third(join(seen, self.second(seen)))


class Reweighting(nn.Module):
    """For each feature, a softmax over the two branches decides how much each gives."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score_global = nn.Linear(width, width)
        self.score_local = nn.Linear(width, width)

    def weights(self, branches: Tensor) -> Tensor:
        scores = [self.score_global(branches[:, 0]), self.score_local(branches[:, 1])]
        return torch.stack(scores, 1).softmax(1)

    def forward(self, branches: Tensor) -> Tensor:
        return self.weights(branches) * branches


class HCTNet(nn.Module):
    """(batch, 1, height, width) → logits. `patch_size` must divide `size` / (4 × `stem_stride`)."""

    def __init__(
        self,
        classes: int,
        size: tuple[int, int],
        *,
        embedding: int,
        depth: int,
        heads: int,
        patch_size: int,
        mlp_ratio: int = 4,
        stem_stride: int = 1,
        channels: int = 32,
        growth: int = 16,
        widen: float = 1,
        attention_scale: str = "embedding",
        conv_pool: str = "none",
        norm: str = "none",
        drop_path: float = 0,
        low_level: bool = True,
        conv_branch: bool = True,
        reweight: bool = True,
    ) -> None:
        super().__init__()
        batch_norm, stride = norm == "batch", 4 * stem_stride
        widths = [round(channels * widen**index) for index in range(5)]
        feature_map = (size[0] // stride, size[1] // stride)

        def stage(index: int) -> nn.Sequential:
            before, width = widths[max(index - 1, 0)], widths[index]
            return nn.Sequential(
                ConvBlock(before, width, batch_norm, kernel=1) if width != before else nn.Identity(),
                ResidualDenseBlock(width, round(growth * widen**index), batch_norm),
                halve(),
            )

        self.low_level: nn.Module = nn.Identity()
        if low_level:
            stem = ConvBlock(1, channels, batch_norm, kernel=2 * stem_stride + 1, stride=stem_stride)
            self.low_level = nn.Sequential(stem, stage(0), stage(1))
        self.transformer = Transformer(
            widths[1] if low_level else 1,
            feature_map if low_level else size,
            patch_size=patch_size if low_level else patch_size * stride,
            embedding=embedding,
            depth=depth,
            heads=heads,
            mlp_ratio=mlp_ratio,
            scale=(embedding if attention_scale == "embedding" else embedding // heads) ** -0.5,
            drop_path=drop_path,
        )
        self.conv_branch: nn.Module | None = None
        if conv_branch:
            cells = (math.ceil(feature_map[0] / 8), math.ceil(feature_map[1] / 8))
            pooled = conv_pool == "max"
            self.conv_branch = nn.Sequential(
                *(stage(index) for index in (2, 3, 4)),
                nn.MaxPool2d(cells) if pooled else nn.Identity(),
                nn.Flatten(),
                nn.Linear(widths[4] * (1 if pooled else math.prod(cells)), embedding),
            )
        self.fusion = Reweighting(embedding) if conv_branch and reweight else nn.Identity()
        self.head = nn.Linear(embedding, classes)

    def forward_features(self, x: Tensor) -> Tensor:
        """(batch, branches, embedding): the Transformer's output, then the convolutional branch's."""
        features = self.low_level(x)
        branches = [self.transformer(features)]
        if self.conv_branch is not None:
            branches.append(self.conv_branch(features))
        return torch.stack(branches, 1)

    def forward_head(self, branches: Tensor) -> Tensor:
        return self.head(self.fusion(branches).sum(1))

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))
