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
        classes: int | None = None,
    ) -> None:
        super().__init__()
        self.flip_test, self.layout, self.classes = flip_test, layout, classes
        self.network = network.to(memory_format=layout)
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("deviation", torch.tensor(deviation, dtype=torch.float32).view(-1, 1, 1))

    @property
    def last_layers(self) -> Sequence[nn.Module]:
        """Those that give the logits: what timm names so, or else the last with an output for each class."""
        if named := getattr(self.network, "get_classifier", lambda: None)():
            return list(named) if isinstance(named, tuple) else [named]
        layers = [layer for layer in self.network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        fitting = [layer for layer in layers if self.classes in (None, len(layer.weight))]
        return sorted(fitting, key=lambda layer: isinstance(layer, nn.Linear))[-1:]

    @property
    def head(self) -> nn.Linear | None:
        """The linear layer that gives the logits, if the network ends in one."""
        last, *others = self.last_layers or [nn.Identity()]
        linear = [layer for layer in last.modules() if isinstance(layer, nn.Linear)]
        return linear[-1] if linear and not others else None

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
