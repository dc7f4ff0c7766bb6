"""Support vector machines with a Gaussian kernel, each class against the rest, on standardised features."""

import itertools
import statistics
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import softmax
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from hctnet_ray.config.features import SvmSettings
from hctnet_ray.methods.interface import Epoch, Facts, Fold, Inputs, Learner, Model, Weights, log_loss
from hctnet_ray.training.streams import Steps

_CHUNK = 1024  # rows of the kernel matrix held at once


@dataclass(frozen=True)
class Svm(Model):
    """Its probabilities are the softmax of the classes' margins, so they agree with its decisions."""

    tensors: Weights  # support (vectors, features), dual (vectors, classes), intercept (classes)
    chosen: Facts

    def predict(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        support, dual, intercept = (self.tensors[name].numpy() for name in ("support", "dual", "intercept"))
        features = np.asarray(inputs.features)[rows]
        gamma = _gamma(self.chosen["kernel_scale"], features)
        margins = np.tile(intercept, (len(rows), 1))
        for start in range(0, len(rows) if len(support) else 0, _CHUNK):
            chunk = slice(start, start + _CHUNK)
            margins[chunk] += rbf_kernel(features[chunk], support, gamma) @ dual
        return softmax(margins, axis=1).astype(np.float32)

    def weights(self) -> Weights:
        return self.tensors

    def facts(self) -> Facts:
        chosen = {name: self.chosen[name] for name in ("box_constraint", "kernel_scale")}
        return chosen | {"parameters": sum(tensor.numel() for tensor in self.tensors.values())}


class SvmLearner(Learner):
    """Keeps the settings with the best validation accuracy, then loss. A refit takes the folds' commonest."""

    def __init__(self, fold: Fold, settings: SvmSettings) -> None:
        self.fold = fold
        chosen = [(facts["box_constraint"], facts["kernel_scale"]) for facts in fold.chosen]
        grid = list(itertools.product(settings.box_constraints, settings.kernel_scales))
        self.grid = [statistics.mode(chosen)] if chosen else grid
        self.best: Svm | None = None

    @property
    def finished(self) -> bool:
        return self.best is not None

    def train_epoch(self) -> Steps[Epoch]:
        machines = itertools.starmap(self._fit, self.grid)
        self.best = max(machines, key=self._score) if len(self.fold.validation) else next(machines)
        yield True
        return Epoch(None, None, self.best.predict(self.fold.inputs, self.fold.validation))

    def model(self) -> Model:
        assert self.best is not None
        return self.best

    def _score(self, svm: Svm) -> tuple[int, float]:
        rows = self.fold.validation
        probabilities, labels = svm.predict(self.fold.inputs, rows), self.fold.labels[rows]
        return (probabilities.argmax(axis=1) == labels).sum(), -log_loss(probabilities, labels)

    def _fit(self, box_constraint: float, kernel_scale: float) -> Svm:
        fold = self.fold
        features, labels = np.asarray(fold.inputs.features)[fold.train], fold.labels[fold.train]
        dual, intercept = np.zeros((len(labels), fold.classes)), np.zeros(fold.classes)
        for label in range(fold.classes):
            members = labels == label
            if members.all() or not members.any():
                intercept[label] = 0 if members.any() else -30
            elif label == 1 and fold.classes == 2:  # the first machine, mirrored
                dual[:, 1], intercept[1] = -dual[:, 0], -intercept[0]
            else:
                machine = SVC(C=box_constraint, gamma=_gamma(kernel_scale, features)).fit(features, members)
                dual[machine.support_, label], intercept[label] = machine.dual_coef_[0], machine.intercept_[0]
        used = dual.any(axis=1)
        arrays = {"support": features[used], "dual": dual[used], "intercept": intercept}
        return Svm(
            {name: torch.tensor(array).contiguous() for name, array in arrays.items()},
            {"box_constraint": box_constraint, "kernel_scale": kernel_scale},
        )


def _gamma(kernel_scale: float, features: np.ndarray) -> float:
    return 1 / (kernel_scale**2 * features.shape[1])
