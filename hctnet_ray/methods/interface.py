"""What a method must do: learn from one fold, then give class probabilities.

What a method is called, which settings it reads and what it needs are in `config.catalogue`, so that a
study can be planned without importing torch.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from hctnet_ray.config.entry import Entry
from hctnet_ray.training.streams import Steps, Stream
from hctnet_ray.training.team import Team

Weights = dict[str, torch.Tensor]
Facts = dict[str, Any]  # JSON


@dataclass(frozen=True)
class Inputs:
    """What methods see of some scans, one row each. A method gets the parts that it needs."""

    scans: np.ndarray | None = None  # (rows, height, width) uint8, often memory-mapped
    features: pd.DataFrame | None = None  # hand-crafted descriptors; a missing value is NaN


class Model(ABC):
    """A fitted method."""

    @abstractmethod
    def predict(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        """Uncalibrated probabilities of shape (len(rows), classes), in fp32."""

    def predict_in_steps(self, inputs: Inputs, rows: np.ndarray, stream: Stream) -> Steps[np.ndarray]:
        """Give what `predict` does, and yield whenever the other runs on the device may have a turn."""
        yield True
        return self.predict(inputs, rows)

    def embed(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        """What the last layer sees, of shape (len(rows), features)."""
        raise NotImplementedError

    def with_memo(self, inputs: Inputs, memo: Path) -> "Model":
        """Give a model that answers the same for `inputs`, but may look up in `Fold.memo` what it can."""
        return self

    def out_of_range(self, inputs: Inputs) -> np.ndarray | bool:
        """For each row, whether what the user stated of it is far from all that was fitted on."""
        return False

    @abstractmethod
    def weights(self) -> Weights: ...

    @abstractmethod
    def facts(self) -> Facts:
        """What fitting chose, and all that `Method.load` needs beside the weights.

        Reports read `parameters`, `kept_features` and `notes`, where they are given.
        """


@dataclass(frozen=True)
class Fold:
    """All that a method may learn from."""

    inputs: Inputs
    train: np.ndarray  # rows of `inputs`
    validation: np.ndarray  # empty in a refit
    labels: np.ndarray  # a class index for every row of `inputs`; −1 outside `train` and `validation`
    classes: int
    seed: int
    device: torch.device
    upstream: Model | None = None  # the model of `Entry.upstream` on this fold
    chosen: Sequence[Mapping[str, Any]] = ()  # in a refit, the facts of the folds before it
    start: Path | None = None  # a file of starting weights
    memo: Path | None = None  # a folder for what the starting weights make of the scans, shared among folds
    team: Team = Team()  # only a network that trains all its layers gets more than one worker
    stream: Stream | None = None  # if other runs share the device


@dataclass(frozen=True)
class Epoch:
    train_loss: float | None
    lr: float | None
    validation: np.ndarray  # probabilities for `Fold.validation`


class Learner(ABC):
    """A fit in progress. It advances by epochs so that it can be watched, resumed or stopped early.

    A method that fits at once has one epoch, and needs no state.
    """

    epochs: int = 1  # at most

    @property
    @abstractmethod
    def finished(self) -> bool: ...

    @abstractmethod
    def train_epoch(self) -> Steps[Epoch]:
        """Train and validate one more epoch, and yield whenever other runs may have a turn."""

    @abstractmethod
    def model(self) -> Model:
        """The result, once finished."""

    def state(self) -> dict[str, Any] | None:
        """Tensors and plain values from which `resume` goes on exactly, or None to start again."""
        return None

    def resume(self, state: Mapping[str, Any]) -> None:
        raise NotImplementedError


class Method(ABC):
    def __init__(self, entry: Entry) -> None:
        self.entry = entry

    @abstractmethod
    def learner(self, fold: Fold) -> Learner: ...

    @abstractmethod
    def load(self, weights: Weights, facts: Facts, device: torch.device, upstream: Model | None) -> Model:
        """The model that gave these weights and facts."""


def log_loss(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The validation loss of every method, whatever it trains with."""
    return float(-np.log(np.maximum(probabilities[np.arange(len(labels)), labels], 1e-12)).mean())
