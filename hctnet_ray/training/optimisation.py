"""The loss, the optimiser and its learning rate."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hctnet_ray.config.train import TrainSettings

WARM_UP = 0.2


def make_loss(settings: TrainSettings, labels: Tensor, classes: int) -> Callable[[Tensor, Tensor], Tensor]:
    """`labels` are those of all training scans, on the device."""
    weights = labels.bincount(minlength=classes).clamp(min=1) ** -float(settings.class_balance)
    weights /= weights[labels].mean()
    signs = 2 * torch.eye(classes, device=labels.device) - 1

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        if settings.loss == "squared-hinge":
            each = (1 - signs[targets] * logits.float()).relu().square().mean(1)
        else:
            each = F.cross_entropy(
                logits.float(), targets, reduction="none", label_smoothing=settings.label_smoothing
            )
        return (each * weights[targets]).mean()

    return loss


def make_optimizer(
    settings: TrainSettings, module: nn.Module, last_layers: Iterable[nn.Module]
) -> torch.optim.Optimizer:
    """Each group's `share` is its part of the learning rate."""
    in_head = {parameter for layer in last_layers for parameter in layer.parameters()}
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in module.parameters():
        if parameter.requires_grad:
            spared = settings.optimizer == "adamw" and parameter.ndim not in (2, 4)
            share = 1 if parameter in in_head else settings.backbone_lr
            groups.setdefault((share, 0 if spared else settings.weight_decay), []).append(parameter)
    options = [{"params": p, "share": share, "weight_decay": decay} for (share, decay), p in groups.items()]
    if settings.optimizer == "adadelta":
        return torch.optim.Adadelta(options, settings.lr)
    return {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[settings.optimizer](
        options, settings.lr, fused=True
    )


def learning_rate(settings: TrainSettings, epoch: float, epochs: int) -> float:
    """The rate at a fractional epoch. Being a plain function of time, it has no state to resume."""
    if settings.schedule == "step":
        return settings.lr * settings.step_factor ** (int(epoch) // settings.step_epochs)
    if settings.schedule == "constant":
        return settings.lr
    done = epoch / epochs
    if done < WARM_UP:
        return settings.lr * (0.04 + 0.96 * done / WARM_UP)
    return settings.lr * (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2


def xavier(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
