"""The training loop of every network, an epoch at a time."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hctnet_ray.config.train import TrainSettings
from hctnet_ray.models.classifier import ScanClassifier
from hctnet_ray.training.augment import augment
from hctnet_ray.training.batches import Scans
from hctnet_ray.training.devices import mixed_dtype
from hctnet_ray.training.optimisation import learning_rate, make_loss, make_optimizer
from hctnet_ray.training.replay import Replay
from hctnet_ray.training.team import Team


class Loop:
    """Trains `classifier` in place. Each epoch has its own seed, so a resumed loop equals a whole one."""

    def __init__(
        self,
        classifier: ScanClassifier,
        scans: Scans,
        labels: np.ndarray,
        classes: int,
        settings: TrainSettings,
        seed: int,
        team: Team = Team(),
        embeddings: Tensor | None = None,
    ) -> None:
        """If the backbone is frozen, the head trains on the scans' `embeddings`."""
        assert settings.epochs is not None
        self.settings, self.seed, self.scans, self.epochs = settings, seed, scans, settings.epochs
        self.classifier, self.device = classifier, scans.device
        self.labels = torch.from_numpy(labels).to(self.device)
        self.dtype = mixed_dtype(self.device) if settings.precision == "mixed" else None
        self.embeddings = embeddings
        self.trained: nn.Module = classifier
        if settings.frozen:
            assert classifier.head is not None and embeddings is not None
            self.trained = classifier.head
        self.team, self.forward = team, team.parallel(self.trained)
        # A last batch of one scan is skipped: it would break batch normalisation.
        self.batch_size = min(settings.batch_size, len(scans))
        self.steps = len(scans) // self.batch_size + (len(scans) % self.batch_size > 1)
        self.loss = make_loss(settings, self.labels, classes)
        self.optimizer = make_optimizer(settings, self.trained, classifier.last_layers)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.norms = [
            (m, m.momentum) for m in self.trained.modules() if isinstance(m, nn.BatchNorm2d) and m.momentum
        ]
        self.averaged = copy.deepcopy(classifier) if settings.averaging else None
        alone, can_record = team.size == 1, self.device.type == "cuda" and not self.scaler.is_enabled()
        self.compiled = (
            torch.compile(self.forward, dynamic=False) if settings.compile and alone else self.forward
        )
        self.graphs = settings.cuda_graphs and "cuda_graphs" not in settings.idle()
        self.replay = Replay() if self.graphs and alone and can_record else None
        # A graph reads the rates from tensors, since it would keep plain numbers as they were.
        self.rates = [torch.zeros((), device=self.device) for _ in self.optimizer.param_groups]

    @property
    def result(self) -> ScanClassifier:
        """The network to score, in evaluation mode."""
        return (self.averaged or self.classifier).eval()

    def train_epoch(self, epoch: int) -> float:
        """The mean loss. Nothing inside a step waits for the device."""
        torch.manual_seed(int(np.random.SeedSequence([self.seed, epoch]).generate_state(1)[0]))
        self.trained.train()
        losses = []
        for step, (inputs, targets) in zip(range(self.steps), self._batches(), strict=False):
            self._set_rate(learning_rate(self.settings, epoch + step / self.steps, self.epochs))
            # A plain mean at first, or a short training would be scored with the initial statistics.
            share = 1 / (epoch * self.steps + step + 1)
            for norm, momentum in self.norms:
                norm.momentum = max(momentum, share)
            # What is compiled or recorded holds for one batch size and one momentum.
            is_usual = len(targets) == self.batch_size and all(usual >= share for _, usual in self.norms)
            take = partial(self._step, self.compiled if is_usual else self.forward)
            losses.append(
                self.replay(take, inputs, targets) if is_usual and self.replay else take(inputs, targets)
            )
            if self.averaged:
                self._average(epoch * self.steps + step)
        finite = list(filter(math.isfinite, self.team.mean(torch.stack(losses)).tolist()))
        # In fp16 a step may overflow without harm, since the scaler skips it.
        if len(finite) < self.steps / (2 if self.scaler.is_enabled() else 1):
            raise FloatingPointError(f"The loss is not a number in epoch {epoch + 1}. Try a lower train.lr.")
        return sum(finite) / len(finite)

    def state(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def resume(self, state: Mapping[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # a scaler that was off has no state
                part.load_state_dict(state[name])

    def _step(self, forward: Callable[[Tensor], Tensor], inputs: Tensor, targets: Tensor) -> Tensor:
        inputs = augment(inputs, self.settings) if self.embeddings is None else inputs
        part, weight = self.team.part(len(targets)), self.team.weight(len(targets))
        with (
            torch.autocast(self.device.type, self.dtype, enabled=self.dtype is not None),
            self.team.whole_batches(),
        ):
            loss = weight * self.loss(forward(inputs[part]), targets[part])
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss.detach()

    def _set_rate(self, rate: float) -> None:
        for group, tensor in zip(self.optimizer.param_groups, self.rates, strict=True):
            if self.graphs:
                group.update(lr=tensor.fill_(rate * group["share"]), capturable=tensor.is_cuda)
            else:
                group["lr"] = rate * group["share"]

    def _parts(self) -> dict[str, Any]:
        parts = {"trained": self.trained, "optimizer": self.optimizer, "scaler": self.scaler}
        return parts | ({"averaged": self.averaged} if self.averaged else {})

    def _batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.randperm(len(self.scans))
        on_device = order.to(self.device)
        if self.embeddings is not None:
            inputs: Iterator[Tensor] = iter(self.embeddings[on_device].split(self.batch_size))
        else:
            inputs = self.scans.batches(self.batch_size, order)
        return zip(inputs, self.labels[on_device].split(self.batch_size), strict=True)

    @torch.no_grad()
    def _average(self, step: int) -> None:
        assert self.averaged is not None
        span = max(1, min(step / 4, self.settings.averaging * self.steps * self.epochs))
        old, new = (
            [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
            for module in (self.averaged, self.classifier)
        )
        torch._foreach_lerp_(old, new, 1 / span)
