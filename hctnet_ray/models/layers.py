"""The layers that the families share."""

from typing import Any

import torch
from torch import Tensor, nn


class ConvBlock(nn.Sequential):
    """A convolution and a leaky ReLU, with batch normalisation between them if asked."""

    def __init__(self, inputs: int, outputs: int, norm: bool, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=not norm),
            nn.BatchNorm2d(outputs) if norm else nn.Identity(),
            nn.LeakyReLU(0.1, inplace=True),
        )


def fold_norms(network: nn.Module) -> None:
    """Merge each block's normalisation into its convolution, in a network that will only predict."""
    for block in [layer for layer in network.modules() if isinstance(layer, ConvBlock)]:
        convolution, norm, _ = block
        if isinstance(convolution, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            block[0], block[1] = nn.utils.fuse_conv_bn_eval(convolution, norm), nn.Identity()


def halve() -> nn.MaxPool2d:
    """Rounds up, so that no edge of a scan is lost and no map shrinks to nothing."""
    return nn.MaxPool2d(2, ceil_mode=True)


def join(first: Tensor, second: Tensor) -> Tensor:
    """Concatenate channels."""
    return _Join.apply(first, second) if second.requires_grad else torch.cat([first, second], 1)


class _Join(torch.autograd.Function):
    """`torch.cat` hands back strided slices of the gradient, on which the kernels before it crawl."""

    @staticmethod
    def forward(context: Any, first: Tensor, second: Tensor) -> Tensor:
        context.channels = [first.shape[1], second.shape[1]]
        return torch.cat([first, second], 1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        parts = gradient.split(context.channels, 1)
        return tuple(part.contiguous(memory_format=torch.channels_last) for part in parts)
