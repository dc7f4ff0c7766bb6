"""The training loop of every network, an epoch at a time."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hctnet_ray.config.train import TrainSettings
from hctnet_ray.models.classifier import ScanClassifier
from hctnet_ray.training.augment import augment
from hctnet_ray.training.batches import Scans, as_input
from hctnet_ray.training.devices import mixed_dtype
from hctnet_ray.training.graphs import GraphedStep, StepState
from hctnet_ray.training.optimisation import learning_rate, make_loss, make_optimizer
from hctnet_ray.training.streams import Steps, Stream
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
        stream: Stream | None = None,
    ) -> None:
        """If the backbone is frozen, the head trains on the scans' `embeddings`."""
        assert settings.epochs is not None
        self.settings, self.seed, self.scans, self.epochs = settings, seed, scans, settings.epochs
        self.classifier, self.device = classifier, scans.device
        self.stream = stream or Stream(self.device)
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
        is_alone = team.size == 1
        self.compiled: Callable[[Tensor], Tensor] = self.forward
        if settings.compile and is_alone and not self.stream.is_eager:
            self.compiled = torch.compile(self.forward, dynamic=False)
        wants_graphs = settings.cuda_graphs and "cuda_graphs" not in settings.idle()
        self.uses_graphs = wants_graphs and is_alone and self.stream.captures_graphs
        self.graphs: dict[int, GraphedStep] = {}  # by batch size

        # A graph would keep a plain number as it was, so it finds all that varies in these tensors.
        groups = len(self.optimizer.param_groups)
        self.order = torch.zeros(len(scans), dtype=torch.long, device=self.device)
        self.schedule = torch.zeros(self.steps, groups, device=self.device)  # each step's rates
        self.rates = torch.zeros(groups, device=self.device)
        self.losses = torch.zeros(self.steps, device=self.device)
        self.step_number = torch.zeros(1, dtype=torch.long, device=self.device)
        self.staged: Tensor | None = None  # the batch, if the store is not on the device
        if self.uses_graphs and embeddings is None and scans.resident is None:
            shape = self.batch_size, *scans.store.shape[1:]
            self.staged = torch.zeros(shape, dtype=torch.uint8, device=self.device)

    @property
    def result(self) -> ScanClassifier:
        """The network to score, in evaluation mode."""
        return (self.averaged or self.classifier).eval()

    def train_epoch(self, epoch: int) -> Steps[float]:
        """Train for one epoch, and return its mean loss. Nothing in it waits for the device."""
        torch.manual_seed(int(np.random.SeedSequence([self.seed, epoch]).generate_state(1)[0]))
        self.trained.train()
        order = torch.randperm(len(self.scans))
        schedule = [self._rates(epoch + step / self.steps) for step in range(self.steps)]
        self.order.copy_(order)
        self.schedule.copy_(torch.tensor(schedule))
        for step, positions in enumerate(order.split(self.batch_size)[: self.steps]):
            is_settled = self._set_momentum(epoch * self.steps + step)
            # What is compiled holds for one batch size and one momentum.
            forward = self.compiled if is_settled and len(positions) == self.batch_size else self.forward
            eager_step = partial(self._eager_step, forward, step, positions, schedule[step])
            if self.uses_graphs and is_settled:
                yield from self._graphed_step(forward, step, positions, eager_step)
            else:
                eager_step()
            if self.averaged:
                self._average(epoch * self.steps + step)
            yield from self.stream.launched()
        yield from self.stream.drained()
        finite = list(filter(math.isfinite, self.team.mean(self.losses).tolist()))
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

    def _eager_step(
        self, forward: Callable[[Tensor], Tensor], step: int, positions: Tensor, rates: list[float]
    ) -> None:
        """Take a step whose batch and rates Python gives."""
        on_device = self.order[step * self.batch_size :][: len(positions)]
        if self.embeddings is not None:
            inputs = self.embeddings[on_device]
        else:
            inputs = as_input(self.scans.pixels(positions if self.scans.resident is None else on_device))
        for index, (group, rate) in enumerate(zip(self.optimizer.param_groups, rates, strict=True)):
            group["lr"] = self.rates[index].fill_(rate) if self.uses_graphs else rate
            group["capturable"] = self.uses_graphs and self.device.type == "cuda"
        self.losses[step] = self._step(forward, inputs, self.labels[on_device])

    def _graphed_step(
        self,
        forward: Callable[[Tensor], Tensor],
        step: int,
        positions: Tensor,
        eager_step: Callable[[], None],
    ) -> Steps[None]:
        size = len(positions)
        if size not in self.graphs:
            state = StepState(self.trained, self.optimizer, self.scaler)
            self.graphs[size] = GraphedStep(partial(self._recordable_step, forward, size), state, self.stream)
        self.step_number.fill_(step)
        if self.staged is not None:
            self.staged[:size] = self.scans.pixels(positions)
        yield from self.graphs[size].take(eager_step, self.losses[step])

    def _recordable_step(self, forward: Callable[[Tensor], Tensor], size: int) -> None:
        """Take the step `step_number`, whose batch and rates the device looks up by itself."""
        positions = self.order[self.step_number * self.batch_size + torch.arange(size, device=self.device)]
        if self.embeddings is not None:
            inputs = self.embeddings[positions]
        else:
            inputs = as_input(self.scans.pixels(positions) if self.staged is None else self.staged[:size])
        self.rates.copy_(self.schedule[self.step_number][0])
        loss = self._step(forward, inputs, self.labels[positions])
        self.losses.index_copy_(0, self.step_number, loss[None])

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

    def _rates(self, epoch: float) -> list[float]:
        rate = learning_rate(self.settings, epoch, self.epochs)
        return [rate * group["share"] for group in self.optimizer.param_groups]

    def _set_momentum(self, step: int) -> bool:
        """Set the momentum of batch normalisation, and say whether it has reached its final value."""
        # A plain mean at first, or a short training would be scored with the initial statistics.
        share = 1 / (step + 1)
        for norm, momentum in self.norms:
            if norm.momentum != max(momentum, share):  # setting a module's attribute is slow
                norm.momentum = max(momentum, share)
        return all(momentum >= share for _, momentum in self.norms)

    def _parts(self) -> dict[str, Any]:
        parts = {"trained": self.trained, "optimizer": self.optimizer, "scaler": self.scaler}
        return parts | ({"averaged": self.averaged} if self.averaged else {})

    @torch.no_grad()
    def _average(self, step: int) -> None:
        assert self.averaged is not None
        span = max(1, min(step / 4, self.settings.averaging * self.steps * self.epochs))
        old, new = (
            [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]
            for module in (self.averaged, self.classifier)
        )
        torch._foreach_lerp_(old, new, 1 / span)
