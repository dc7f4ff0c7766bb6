"""Any network, wrapped with all that stands between stored pixels and probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class ScanClassifier(nn.Module):
    """Takes grey scans of shape (batch, 1, height, width) with values from 0 to 1.

    Three values of `mean` and `deviation` give the network three channels, as pretrained ones expect.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        network: nn.Module,
        mean: Sequence[float],
        deviation: Sequence[float],
        flip_test: bool = False,
        layout: torch.memory_format = torch.channels_last,
    ) -> None:
        super().__init__()
        self.flip_test, self.layout = flip_test, layout
        self.network = network.to(memory_format=layout)
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(deviation, dtype=torch.float32).view(-1, 1, 1))

    @property
    def head(self) -> nn.Linear | None:
        """The linear layer that gives the logits, if the network ends in one."""
        named = getattr(self.network, "get_classifier", lambda: self.network)()
        layers = named.modules() if isinstance(named, nn.Module) else ()
        return next((layer for layer in reversed(list(layers)) if isinstance(layer, nn.Linear)), None)

    def forward(self, scans: Tensor) -> Tensor:
        """Logits."""
        return self.network(((scans - self.mean) / self.deviation).clone(memory_format=self.layout))

    def probabilities(self, scans: Tensor) -> Tensor:
        answer = self(scans).float().softmax(1)
        return (answer + self(scans.flip(3)).float().softmax(1)) / 2 if self.flip_test else answer

    def embed(self, scans: Tensor) -> Tensor:
        """What the head sees: (batch, features)."""
        assert self.head is not None
        seen: list[Tensor] = []
        with self.head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            self(scans)
        return seen[-1].flatten(1)
