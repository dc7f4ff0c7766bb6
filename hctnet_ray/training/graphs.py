"""A training step as one CUDA graph, which is checked against the eager step before it is relied on."""

import pickle
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hctnet_ray.training.streams import CaptureError, Steps, Stream

REHEARSALS = 2  # eager steps, in which cuDNN and the optimiser allocate what a capture cannot
CHECKS = 3  # replays that are compared, each with its own batch, rate and random numbers
LOSS_TOLERANCE = 0.01
UPDATE_TOLERANCE = 0.05  # a GPU sums gradients in no fixed order, so two eager steps differ too


class GraphMismatch(RuntimeError):
    """A replayed step gave another loss or other weights than the eager one."""


@dataclass(frozen=True)
class StepState:
    """All that a training step changes."""

    network: torch.nn.Module
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler

    def weights(self) -> list[Tensor]:
        return [weight.detach() for weight in self.network.parameters()]

    def tensors(self) -> list[Tensor]:
        moments = [value for state in self.optimizer.state.values() for value in state.values()]
        return [*self.weights(), *self.network.buffers(), *moments]


class GraphedStep:
    """Takes the steps of one batch size: eagerly at first, then checked, then by replaying alone."""

    def __init__(self, step: Callable[[], None], state: StepState, stream: Stream) -> None:
        """`step` must read all that varies from tensors on the device, and write its loss to one."""
        self.step, self.state, self.stream = step, state, stream
        self.taken = self.checked = 0
        self.replay: Callable[[], None] | None = None

    def take(self, eager_step: Callable[[], None], loss: Tensor) -> Steps[None]:
        """Take one step. `eager_step` is the same step done the plain way, and both write to `loss`."""
        self.taken += 1
        if self.taken <= REHEARSALS:
            eager_step()
            return
        self.replay = self.replay or self._capture()
        if self.checked < CHECKS:
            self.checked += yield from self._check(self.replay, eager_step, loss)
        else:
            self.replay()

    def _capture(self) -> Callable[[], None]:
        before = _host_random_state()
        try:
            replay = self.stream.capture(self.step)
        except Exception as error:
            raise CaptureError(f"The step cannot be recorded: {error}") from error
        if _host_random_state() != before:
            raise CaptureError("The step draws random numbers in Python, which a graph would repeat.")
        return replay

    def _check(self, replay: Callable[[], None], eager_step: Callable[[], None], loss: Tensor) -> Steps[bool]:
        """Take the step both ways from one state, keep the replayed one, and say whether the check counts.

        It does not if the weights stayed as they were, as when the loss scaler skips a step.
        """
        state, stream = self.state, self.stream
        yield from stream.drained()
        tensors = state.tensors()
        before, scale, random_state = _copies(tensors), state.scaler.state_dict(), stream.random_state()
        eager_step()
        eager_loss, eager_weights = loss.clone(), _copies(state.weights())

        for tensor, old in zip(tensors, before, strict=True):
            tensor.copy_(old)
        state.scaler.load_state_dict(scale)
        stream.set_random_state(random_state)
        loss.fill_(torch.nan)
        yield True  # so that the replay runs among the other runs' steps, as it will from now on
        replay()
        update = _distance(eager_weights, before[: len(eager_weights)])
        error = _distance(eager_weights, state.weights())
        rounding = torch.finfo(torch.float32).eps * _norm(eager_weights)  # a last step may be no larger
        yield from stream.drained()

        same_loss = torch.isclose(loss, eager_loss, rtol=LOSS_TOLERANCE, atol=1e-4, equal_nan=True)
        # A run that diverges either way is no fault of the graph's.
        same_weights = error <= UPDATE_TOLERANCE * update + rounding or not update.isfinite()
        if not (same_loss and same_weights):
            raise GraphMismatch(
                f"The replayed step has a loss of {float(loss):g} for {float(eager_loss):g}, and its weights "
                f"are off by {float(error):g} in an update of {float(update):g}."
            )
        return bool(update > 0)


def _host_random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.clone() for tensor in tensors]


def _distance(first: list[Tensor], second: list[Tensor]) -> Tensor:
    return _norm(torch._foreach_sub(first, second))


def _norm(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(list(tensors))).norm()
