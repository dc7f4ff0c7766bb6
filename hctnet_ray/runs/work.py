"""A task's function, and what its worker gives it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hctnet_ray.runs.tasks import Fallback, Row
from hctnet_ray.training.streams import Steps, Stream
from hctnet_ray.training.team import Team


class Paused(Exception):
    """The task has stored its state, and can go on later or on another worker."""


@dataclass(frozen=True)
class TaskContext:
    stream: Stream
    team: Team = Team()
    advance: Callable[[int, Sequence[Row]], bool] = lambda first, rows: True
    """Reports the epochs from the index `first` on, and answers whether to go on."""
    stored: Callable[[], None] = lambda: None
    """Called, on another thread, each time that an epoch is safely in the run's folder."""
    checkpoint_every_s: float = 0
    fallback: Fallback | None = None

    @property
    def device(self) -> torch.device:
        return self.stream.device


@dataclass(frozen=True)
class Work:
    """`function(context, *arguments)`, which must be importable on every node."""

    function: Callable[..., Steps[Any]]
    arguments: tuple[Any, ...]
