"""HCTNet as one would write it from the paper, with torch's stock layers and nothing done for speed.

Its weights have the names of the package's, so that either can load the other's.
"""

import math

import torch
from torch import nn
from torch.nn import functional as F


def conv_block(inputs, outputs, norm, kernel=3, stride=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=not norm)
    return nn.Sequential(
        convolution, nn.BatchNorm2d(outputs) if norm else nn.Identity(), nn.LeakyReLU(0.1, True)
    )


class DenseBlock(nn.Module):
    def __init__(self, channels, growth, norm):
        super().__init__()
        self.first = conv_block(channels, growth, norm)
        self.second = conv_block(channels + growth, growth, norm)
        self.third = conv_block(channels + 2 * growth, channels, norm)

    def forward(self, x):
        first = self.first(x)
        second = self.second(torch.cat([x, first], 1))
        return x + self.third(torch.cat([x, first, second], 1))


class Encoder(nn.Module):
    def __init__(self, width, heads, mlp_ratio, scale):
        super().__init__()
        self.heads, self.scale = heads, scale
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        hidden = mlp_ratio * width
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))

    def forward(self, tokens):
        qkv = self.qkv(self.attention_norm(tokens)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        context = F.scaled_dot_product_attention(*qkv.unbind(), scale=self.scale)
        tokens = tokens + self.projection(context.transpose(1, 2).flatten(2))
        return tokens + self.mlp(self.mlp_norm(tokens))


class Transformer(nn.Module):
    def __init__(self, channels, size, sizes):
        super().__init__()
        width, patch, heads = sizes["embedding"], sizes["patch_size"], sizes["heads"]
        scale = (width if sizes["attention_scale"] == "embedding" else width // heads) ** -0.5
        self.patches = nn.Conv2d(channels, width, patch, patch)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.position = nn.Parameter(
            0.02 * torch.randn(1, (size[0] // patch) * (size[1] // patch) + 1, width)
        )
        self.encoders = nn.Sequential(
            *(Encoder(width, heads, sizes["mlp_ratio"], scale) for _ in range(sizes["depth"]))
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, features):
        patches = self.patches(features).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(len(patches), -1, -1), patches], 1) + self.position
        return self.norm(self.encoders(tokens)[:, 0])


class PlainHCTNet(nn.Module):
    """`sizes` is the `model` section of a study file."""

    def __init__(self, classes, size, sizes):
        super().__init__()
        norm, stride, width = sizes["norm"] == "batch", sizes["stem_stride"], sizes["embedding"]
        channels = [round(sizes["channels"] * sizes["widen"] ** index) for index in range(5)]
        feature_map = [side // (4 * stride) for side in size]
        cells, pooled = tuple(math.ceil(side / 8) for side in feature_map), sizes["conv_pool"] == "max"

        def stage(index):
            before, after = channels[max(index - 1, 0)], channels[index]
            return nn.Sequential(
                conv_block(before, after, norm, kernel=1) if before != after else nn.Identity(),
                DenseBlock(after, round(sizes["growth"] * sizes["widen"] ** index), norm),
                nn.MaxPool2d(2, ceil_mode=True),
            )

        self.low_level = nn.Sequential(
            conv_block(1, channels[0], norm, 2 * stride + 1, stride), stage(0), stage(1)
        )
        self.transformer = Transformer(channels[1], feature_map, sizes)
        self.conv_branch = nn.Sequential(
            *(stage(index) for index in (2, 3, 4)),
            nn.MaxPool2d(cells) if pooled else nn.Identity(),
            nn.Flatten(),
            nn.Linear(channels[4] * (1 if pooled else math.prod(cells)), width),
        )
        self.fusion = nn.ModuleDict(
            {name: nn.Linear(width, width) for name in ("score_global", "score_local")}
        )
        self.head = nn.Linear(width, classes)

    def forward(self, scans):
        features = self.low_level(scans)
        wide, local = self.transformer(features), self.conv_branch(features)
        weights = torch.stack([self.fusion["score_global"](wide), self.fusion["score_local"](local)]).softmax(
            0
        )
        return self.head(weights[0] * wide + weights[1] * local)
