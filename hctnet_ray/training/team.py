"""Several workers that train one network as one would: each takes a part of every batch."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

Value = TypeVar("Value")


@dataclass(frozen=True)
class Team:
    """With more than one worker, torch's process group must be up."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """The leader alone writes files and scores the test scans."""
        return self.rank == 0

    def part(self, count: int) -> slice:
        """This worker's of so many things. Of fewer than there are workers, each takes all."""
        if count < self.size:
            return slice(0, count)
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def weight(self, count: int) -> float:
        """What its part's mean counts for, where the workers' results are averaged."""
        part = self.part(count)
        return 1 if count < self.size else self.size * (part.stop - part.start) / count

    def joined(self, part: Tensor, count: int) -> Tensor:
        """All `count` rows, from each worker's part of them."""
        if self.size == 1 or count < self.size:
            return part
        whole = part.new_zeros(count, *part.shape[1:])
        whole[self.part(count)] = part
        return _Sum.apply(whole)

    def mean(self, values: Tensor) -> Tensor:
        return values if self.size == 1 else _Sum.apply(values) / self.size

    def leaders(self, make: Callable[[], Value]) -> Value:
        """What the leader makes, on every worker."""
        holder: list[Any] = [make() if self.leads else None]
        if self.size > 1:
            dist.broadcast_object_list(holder)
        return holder[0]

    def parallel(self, network: nn.Module) -> nn.Module:
        if self.size == 1:
            return network
        return nn.parallel.DistributedDataParallel(
            network, broadcast_buffers=False, find_unused_parameters=True
        )

    def whole_batches(self) -> AbstractContextManager[Any]:
        """In this context, batch normalisation takes its statistics over all the workers' parts."""
        return nullcontext() if self.size == 1 else _WholeBatches()


class _WholeBatches(TorchFunctionMode):
    """torch's SyncBatchNorm needs a GPU, and converting to it drops the activations of timm's layers."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_training_norm = function is F.batch_norm and kwargs["training"]
        return (_batch_norm if is_training_norm else function)(*args, **kwargs or {})


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    shape, values = (-1, *[1] * (x.ndim - 2)), x.float()
    variance, mean = (part.double() for part in torch.var_mean(values, (0, *range(2, x.ndim)), correction=0))
    moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2])
    count, total, squares = _Sum.apply(moments * (x.numel() // x.shape[1]))
    mean = total / count
    variance = (squares / count - mean**2).clamp(min=0)
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach().float(), momentum)
        running_var.lerp_((variance.detach() * count / (count - 1)).float(), momentum)
    scale = (variance + eps).rsqrt().float() * (1 if weight is None else weight)
    normal = (values - mean.float().view(shape)) * scale.view(shape)
    return (normal if bias is None else normal + bias.view(shape)).to(x.dtype)


class _Sum(torch.autograd.Function):
    """Over the workers."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        dist.all_reduce(total := values.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)
