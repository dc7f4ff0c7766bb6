"""Any torch network as a method."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from hctnet_ray.config.catalogue import is_factory
from hctnet_ray.config.entry import Entry
from hctnet_ray.errors import InputError
from hctnet_ray.methods.architectures import build_network
from hctnet_ray.methods.interface import Epoch, Facts, Fold, Inputs, Learner, Method, Model, Weights, log_loss
from hctnet_ray.models.classifier import ScanClassifier
from hctnet_ray.training.batches import Scans, pixel_statistics
from hctnet_ray.training.devices import exact
from hctnet_ray.training.embeddings import Embeddings
from hctnet_ray.training.loop import Loop
from hctnet_ray.training.optimisation import learning_rate, xavier
from hctnet_ray.training.scoring import over_batches, over_scans
from hctnet_ray.training.streams import Steps, Stream


@dataclass(frozen=True)
class NetworkModel(Model):
    classifier: ScanClassifier
    classes: int
    epochs: int  # that the kept weights had trained for
    batch_size: int  # in training
    frozen: bool = False  # whether only its head was trained
    known: Embeddings | None = None  # what its frozen backbone makes of one store

    def predict(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        if self.known and inputs.scans is self.known.store:
            return self.known.probabilities(rows).cpu().numpy()
        return self._over(self.classifier.probabilities, inputs, rows)

    def predict_in_steps(self, inputs: Inputs, rows: np.ndarray, stream: Stream) -> Steps[np.ndarray]:
        if self.frozen or inputs.scans is None:
            return (yield from super().predict_in_steps(inputs, rows, stream))
        scans, parts = Scans(inputs.scans, rows, stream.device, stream.resident(inputs.scans)), []
        for part in over_batches(exact()(self.classifier.probabilities), scans, self.batch_size):
            parts.append(part)
            yield from stream.launched()
        yield from stream.drained()
        return torch.cat(parts).cpu().numpy()

    def embed(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        _require_head(self.classifier, "be an extractor")
        return self._over(self.classifier.embed, inputs, rows)

    def with_memo(self, inputs: Inputs, memo: Path) -> Model:
        if not self.frozen or inputs.scans is None:
            return self
        return replace(self, known=Embeddings(self.classifier, inputs.scans, self.batch_size, memo))

    def weights(self) -> Weights:
        return self.classifier.state_dict()

    def facts(self) -> Facts:
        parameters = sum(parameter.numel() for parameter in self.classifier.parameters())
        return {"classes": self.classes, "epochs": self.epochs, "parameters": parameters}

    def _over(self, function: Callable[[Tensor], Tensor], inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        assert inputs.scans is not None
        scans = Scans(inputs.scans, rows, self.classifier.mean.device)
        with exact():
            return over_scans(function, scans, self.batch_size).cpu().numpy()


class NetworkMethod(Method):
    def learner(self, fold: Fold) -> Learner:
        assert fold.inputs.scans is not None
        torch.manual_seed(fold.seed)
        if self.entry.init_from:
            return NetworkLearner(self.entry, self._with_new_head(fold), fold)
        network: Any = build_network(self.entry, fold.classes, fold.start)
        if self.entry.is_pretrained:
            mean, deviation = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
        else:
            mean, deviation = ([value] for value in pixel_statistics(fold.inputs.scans, fold.train))
            if self.entry.train.init == "xavier":
                xavier(network)
        return NetworkLearner(
            self.entry, self._classifier(network, fold.classes, mean, deviation, fold.device), fold
        )

    def load(self, weights: Weights, facts: Facts, device: torch.device, upstream: Model | None) -> Model:
        blank = [1.0] * len(weights["mean"])
        classes = facts["classes"]
        classifier = self._classifier(build_network(self.entry, classes), classes, blank, blank, device)
        try:
            classifier.load_state_dict(weights)
        except RuntimeError as error:
            raise _misfit(self.entry, str(error).splitlines()[-1].strip()) from None
        train = self.entry.train
        return NetworkModel(classifier.eval(), classes, facts["epochs"], train.batch_size, train.frozen)

    def _with_new_head(self, fold: Fold) -> ScanClassifier:
        """Another study's network, with its normalisation. Only the last layer starts anew."""
        assert fold.start is not None
        saved = load_file(fold.start)
        blank = [1.0] * len(saved["mean"])
        network = build_network(self.entry, fold.classes)
        classifier = self._classifier(network, fold.classes, blank, blank, fold.device)
        layers = {name: layer for name, layer in classifier.named_modules() if list(layer.parameters(False))}
        head = next((name for name, layer in layers.items() if layer is classifier.head), list(layers)[-1])
        weights = classifier.state_dict()
        for name, fresh in weights.items():
            fits = name in saved and saved[name].shape == fresh.shape
            # A second head, as distilled Transformers have, differs in its first axis only.
            if not (fits or (name in saved and fresh.shape == (fold.classes, *saved[name].shape[1:]))):
                raise _misfit(self.entry, name)
            if fits and name.rpartition(".")[0] != head:
                weights[name] = saved[name]
        classifier.load_state_dict(weights)
        return classifier

    def _classifier(
        self,
        network: nn.Module,
        classes: int,
        mean: Sequence[float],
        deviation: Sequence[float],
        device: torch.device,
    ) -> ScanClassifier:
        # A user's network may flatten with `view`, which channels-last tensors refuse.
        layout = torch.contiguous_format if is_factory(self.entry.method) else torch.channels_last
        return ScanClassifier(network, mean, deviation, self.entry.train.flip_test, layout, classes).to(
            device
        )


def _require_head(classifier: ScanClassifier, purpose: str) -> None:
    if classifier.head is None:
        name = type(classifier.network).__name__
        raise InputError(f"{name} cannot {purpose}: its logits do not come from one nn.Linear. Use another.")


def _misfit(entry: Entry, detail: str) -> InputError:
    return InputError(
        f"The saved weights do not fit the network that {entry.method} builds now ({detail:.200}). "
        "Use the code, and the version of timm, that trained them."
    )


class NetworkLearner(Learner):
    """Adds validation, early stopping and the choice of an epoch to the loop."""

    def __init__(self, entry: Entry, classifier: ScanClassifier, fold: Fold) -> None:
        assert fold.inputs.scans is not None
        self.settings, self.fold = entry.train, fold
        store, labels, frozen = fold.inputs.scans, fold.labels[fold.train], entry.train.frozen
        if frozen:
            _require_head(classifier, "be frozen")
        stream = fold.stream or Stream(fold.device)
        resident = None if frozen else stream.resident(store)
        scans = Scans(store, fold.train, fold.device, resident)
        own_validation = fold.validation[fold.team.part(len(fold.validation))]
        self.validation = Scans(store, own_validation, fold.device, resident)
        known = (
            Embeddings(classifier, store, entry.train.batch_size, fold.memo) if frozen and fold.memo else None
        )

        def embedded(scans: Scans) -> Tensor | None:
            if not (frozen and len(scans)):
                return None
            if known:
                return known.of(scans.rows)[:, 0].contiguous()
            with exact():
                return over_scans(classifier.eval().embed, scans, entry.train.batch_size)

        self.loop = Loop(
            classifier,
            scans,
            labels,
            fold.classes,
            entry.train,
            fold.seed,
            fold.team,
            embedded(scans),
            stream,
        )
        self.embeddings = embedded(self.validation)
        # A refit follows the folds' schedule, and stops where they typically had their kept epoch.
        self.epochs = (
            round(median(facts["epochs"] for facts in fold.chosen)) if fold.chosen else self.loop.epochs
        )
        self.done, self.best_epoch, self.best_loss = 0, 0, math.inf
        self.best_weights: Weights | None = None

    @property
    def finished(self) -> bool:
        patience = self.settings.patience or math.inf
        return self.done >= self.epochs or self.done - self.best_epoch >= patience

    def train_epoch(self) -> Steps[Epoch]:
        rate = learning_rate(self.settings, self.done, self.loop.epochs)
        loss = yield from self.loop.train_epoch(self.done)
        self.done += 1
        probabilities = yield from self._validate()
        if self.settings.keep == "last" or not len(probabilities):
            self.best_epoch = self.done
        elif (score := log_loss(probabilities, self.fold.labels[self.fold.validation])) < self.best_loss:
            self.best_epoch, self.best_loss = self.done, score
            self.best_weights = {name: value.clone() for name, value in self._changing().state_dict().items()}
        return Epoch(loss, rate, probabilities)

    def model(self) -> Model:
        if self.best_weights is not None:
            self._changing().load_state_dict(self.best_weights)
        return NetworkModel(self.loop.result, self.fold.classes, self.best_epoch, self.settings.batch_size)

    def state(self) -> dict[str, Any]:
        return {
            "loop": self.loop.state(),
            "progress": [self.done, self.best_epoch, self.best_loss, self.best_weights],
        }

    def resume(self, state: Mapping[str, Any]) -> None:
        self.loop.resume(state["loop"])
        self.done, self.best_epoch, self.best_loss, self.best_weights = state["progress"]

    def _changing(self) -> Any:
        return self.loop.result.head if self.settings.frozen else self.loop.result

    def _validate(self) -> Steps[np.ndarray]:
        """Score the validation scans in the training precision and without mirroring, which is quicker."""
        if not len(self.validation):
            return np.empty((0, self.fold.classes), np.float32)
        loop, logits = self.loop, []
        if self.embeddings is not None:
            logits.append(self._changing()(self.embeddings).detach())
        else:
            for part in over_batches(loop.result, self.validation, self.settings.batch_size, loop.dtype):
                logits.append(part)
                yield from loop.stream.launched()
        probabilities = self.fold.team.joined(torch.cat(logits), len(self.fold.validation)).softmax(1)
        yield from loop.stream.drained()
        return probabilities.cpu().numpy()
