"""A vision Transformer over a feature map or an image: equations 1–5 of the HCTNet paper."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FEW_TOKENS = 512  # beyond, the matrix of weights would take too much memory


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """In 16 bits on a CPU, two matrix products take a third of the fused kernel's time."""
    if query.dtype == torch.bfloat16 and query.is_cpu and key.shape[2] <= FEW_TOKENS:
        return ((query * scale) @ key.mT).softmax(-1) @ value
    return F.scaled_dot_product_attention(query, key, value, scale=scale)


class Encoder(nn.Module):
    """Pre-norm self-attention and MLP, each with a residual connection."""

    def __init__(self, width: int, heads: int, mlp_ratio: int, scale: float, drop_path: float) -> None:
        super().__init__()
        self.heads, self.scale, self.drop_path = heads, scale, drop_path
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, mlp_ratio * width), nn.GELU(), nn.Linear(mlp_ratio * width, width)
        )

    def forward(self, tokens: Tensor, class_token_only: bool = False) -> Tensor:
        query, key, value = self._heads(tokens)
        if class_token_only:
            tokens, query = tokens[:, :1], query[:, :, :1]
        context = attend(query, key, value, self.scale)
        tokens = tokens + self._drop(self.projection(context.transpose(1, 2).flatten(2)))
        return tokens + self._drop(self.mlp(self.mlp_norm(tokens)))

    def attention(self, tokens: Tensor) -> Tensor:
        """(batch, tokens, tokens), averaged over heads. The fused kernel never forms this matrix."""
        query, key, _ = self._heads(tokens)
        return (query @ key.mT * self.scale).softmax(-1).mean(1)

    def _heads(self, tokens: Tensor) -> tuple[Tensor, ...]:
        qkv = self.qkv(self.attention_norm(tokens)).unflatten(-1, (3, self.heads, -1))
        return qkv.permute(2, 0, 3, 1, 4).unbind()  # each (batch, heads, tokens, width / heads)

    def _drop(self, branch: Tensor) -> Tensor:
        if not (self.training and self.drop_path):
            return branch
        return branch * F.dropout(branch.new_ones(len(branch), 1, 1), self.drop_path)


class Transformer(nn.Module):
    """(batch, channels, height, width) → the class token, (batch, embedding)."""

    def __init__(
        self,
        channels: int,
        size: tuple[int, int],
        *,
        patch_size: int,
        embedding: int,
        depth: int,
        heads: int,
        mlp_ratio: int,
        scale: float,
        drop_path: float,
    ) -> None:
        super().__init__()
        self.grid = (size[0] // patch_size, size[1] // patch_size)
        self.patches = nn.Conv2d(channels, embedding, patch_size, patch_size)  # the matrix E
        self.class_token = nn.Parameter(torch.zeros(1, 1, embedding))
        self.position = nn.Parameter(0.02 * torch.randn(1, self.grid[0] * self.grid[1] + 1, embedding))
        self.encoders = nn.ModuleList(
            Encoder(embedding, heads, mlp_ratio, scale, drop_path * (index + 1) / depth)
            for index in range(depth)
        )
        self.norm = nn.LayerNorm(embedding)

    def tokens(self, features: Tensor) -> Tensor:
        patches = self.patches(features).flatten(2).transpose(1, 2)
        return torch.cat([self.class_token.expand(patches.shape[0], -1, -1), patches], 1) + self.position

    def forward(self, features: Tensor) -> Tensor:
        tokens = self.tokens(features)
        for encoder in self.encoders:
            # Only the class token leaves the last encoder, so its other outputs need not be computed.
            tokens = encoder(tokens, class_token_only=encoder is self.encoders[-1])
        return self.norm(tokens[:, 0])
