"""The convolutional block that the families share."""

from torch import nn


def conv_block(inputs: int, outputs: int, norm: bool, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    """A convolution and a leaky ReLU, with batch normalisation between them if asked."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=not norm),
        nn.BatchNorm2d(outputs) if norm else nn.Identity(),
        nn.LeakyReLU(0.1, inplace=True),
    )


def halve() -> nn.MaxPool2d:
    """Rounds up, so that no edge of a scan is lost and no map shrinks to nothing."""
    return nn.MaxPool2d(2, ceil_mode=True)
