"""A perceptron with one hidden layer, on standardised features. It is too small to gain from a GPU."""

import math
import statistics
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F

from hctnet_ray.config.features import MlpSettings
from hctnet_ray.methods.interface import Epoch, Facts, Fold, Inputs, Learner, Model, Weights, log_loss
from hctnet_ray.training.streams import Steps


@dataclass(frozen=True)
class Mlp(Model):
    tensors: Weights
    chosen: Facts

    def predict(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        return _logits(self.tensors, _features(inputs)[rows]).softmax(1).numpy()

    def weights(self) -> Weights:
        return self.tensors

    def facts(self) -> Facts:
        return {"epoch": self.chosen["epoch"], "parameters": sum(t.numel() for t in self.tensors.values())}


class MlpLearner(Learner):
    """Keeps the epoch with the lowest validation loss. A refit trains for the folds' median of that epoch."""

    def __init__(self, fold: Fold, settings: MlpSettings) -> None:
        self.fold, self.settings = fold, settings
        self.features, self.labels = _features(fold.inputs), torch.tensor(fold.labels, dtype=torch.int64)
        chosen = [facts["epoch"] for facts in fold.chosen]
        self.epochs = statistics.median_high(chosen) if chosen else settings.epochs
        self.generator = torch.Generator().manual_seed(fold.seed)

        self.tensors: Weights = {}
        shapes = {
            "hidden": (settings.hidden, self.features.shape[1]),
            "output": (fold.classes, settings.hidden),
        }
        for layer, shape in shapes.items():
            weight = torch.nn.init.xavier_uniform_(torch.empty(shape), generator=self.generator)
            self.tensors[f"{layer}.weight"] = weight.requires_grad_()
            self.tensors[f"{layer}.bias"] = torch.zeros(shape[0], requires_grad=True)
        optimizer = {"adam": torch.optim.Adam, "adagrad": torch.optim.Adagrad}[settings.optimizer]
        self.optimizer = optimizer(
            self.tensors.values(), lr=settings.lr, weight_decay=settings.weight_decay, fused=True
        )
        self.epoch, self.best, self.best_loss = 0, self._snapshot(0), math.inf

    @property
    def finished(self) -> bool:
        return self.epoch >= min(self.epochs, self.best.chosen["epoch"] + self.settings.patience)

    def train_epoch(self) -> Steps[Epoch]:
        train, validation = torch.tensor(self.fold.train), self.fold.validation
        total = 0.0
        for rows in train[torch.randperm(len(train), generator=self.generator)].split(
            self.settings.batch_size
        ):
            loss = F.cross_entropy(_logits(self.tensors, self.features[rows]), self.labels[rows])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            total += loss.item() * len(rows)
            yield True
        self.epoch += 1

        current = self._snapshot(self.epoch)
        probabilities = _logits(current.tensors, self.features[validation]).softmax(1).numpy()
        validation_loss = log_loss(probabilities, self.fold.labels[validation]) if len(validation) else 0
        if not math.isfinite(total + validation_loss):
            raise FloatingPointError(
                f"The MLP diverged in epoch {self.epoch}. Lower mlp.lr ({self.settings.lr:g})."
            )
        if validation_loss < self.best_loss or not len(validation):
            self.best, self.best_loss = current, validation_loss
        return Epoch(total / len(train), self.settings.lr, probabilities)

    def model(self) -> Model:
        return self.best

    def _snapshot(self, epoch: int) -> Mlp:
        return Mlp({name: tensor.detach().clone() for name, tensor in self.tensors.items()}, {"epoch": epoch})


def _features(inputs: Inputs) -> torch.Tensor:
    return torch.tensor(np.asarray(inputs.features, np.float32))


def _logits(tensors: Weights, features: torch.Tensor) -> torch.Tensor:
    # tanh, since a few dead rectifiers would cripple a layer of eight.
    hidden = F.linear(features, tensors["hidden.weight"], tensors["hidden.bias"]).tanh()
    return F.linear(hidden, tensors["output.weight"], tensors["output.bias"])
