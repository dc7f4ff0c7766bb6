"""García et al.'s classifiers of descriptors: select features, then fit an MLP or an SVM.

With an upstream network, its learned features join the hand-crafted ones before the selection.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hctnet_ray.config.features import SelectionSettings
from hctnet_ray.errors import InputError
from hctnet_ray.features.selection import SignificanceSelector
from hctnet_ray.methods.interface import Epoch, Facts, Fold, Inputs, Learner, Method, Model, Weights
from hctnet_ray.methods.mlp import Mlp, MlpLearner
from hctnet_ray.methods.svm import Svm, SvmLearner
from hctnet_ray.training.streams import Steps

LEARNED = "learned_"
_STATISTICS = ("median", "mean", "scale")
_STATED = ("rnfl_mean_um", "rnfl_mean_px", "age_years", "sex_code")  # in units or codes that the user gives


class DescriptorMethod(Method):
    def learner(self, fold: Fold) -> Learner:
        rows = np.concatenate([fold.train, fold.validation])
        frame, train = _candidates(fold.inputs, rows, fold.upstream), np.arange(len(fold.train))
        kept = Kept.fit(frame.iloc[train], fold.labels[fold.train], self.entry.selection)
        # The classifier gets a fold of its own, in which no other rows exist.
        inner = Fold(
            Inputs(features=kept.standardise(frame)),
            train,
            np.arange(len(train), len(rows)),
            fold.labels[rows],
            fold.classes,
            fold.seed,
            torch.device("cpu"),
            chosen=fold.chosen,
        )
        classifier = SvmLearner(inner, self.entry.svm) if self._svm else MlpLearner(inner, self.entry.mlp)
        return DescriptorLearner(kept, classifier, fold.upstream)

    def load(self, weights: Weights, facts: Facts, device: torch.device, upstream: Model | None) -> Model:
        statistics = (weights[name].cpu().numpy() for name in _STATISTICS)
        kept = Kept(
            facts["kept_features"], facts["candidates"], facts["fell_back"], facts["ranges"], *statistics
        )
        own = {name: tensor.cpu() for name, tensor in weights.items() if name not in _STATISTICS}
        return DescriptorModel(kept, Svm(own, facts) if self._svm else Mlp(own, facts), upstream)

    @property
    def _svm(self) -> bool:
        return self.entry.method == "handcrafted-svm"


@dataclass(frozen=True)
class Kept:
    """The selected features, with their statistics over the training rows."""

    names: list[str]
    candidates: int
    fell_back: bool
    ranges: dict[str, list[float]]  # of those stated features whose kind was kept
    median: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, frame: pd.DataFrame, labels: np.ndarray, settings: SelectionSettings) -> Self:
        imputer, scaler = SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler()
        selector = SignificanceSelector(settings.alpha, settings.max_correlation)
        make_pipeline(imputer, scaler, selector).fit(frame.to_numpy(float), labels)
        keep = selector.get_support()
        statistics = (values[keep] for values in (imputer.statistics_, scaler.mean_, scaler.scale_))
        kinds = {name.partition("_")[0] for name in frame.columns[keep]}
        stated = [name for name in _STATED if name in frame and name.partition("_")[0] in kinds]
        ranges = {name: frame[name].agg(["min", "max"]).fillna(0).tolist() for name in stated}
        return cls(list(frame.columns[keep]), frame.shape[1], selector.fell_back_, ranges, *statistics)

    def standardise(self, frame: pd.DataFrame) -> pd.DataFrame:
        if absent := [name for name in self.names if name not in frame]:
            raise InputError(
                f"The model uses features that these scans lack: {', '.join(absent)}. Give the scans as in "
                "training: with their masks or .vol boundaries, the same unit of thickness "
                "(features.pixel_um), and the columns age and sex."
            )
        values = frame[self.names].to_numpy(float)
        return pd.DataFrame((np.where(np.isnan(values), self.median, values) - self.mean) / self.scale)


@dataclass(frozen=True)
class DescriptorModel(Model):
    kept: Kept
    classifier: Model
    upstream: Model | None

    def predict(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        features = self.kept.standardise(_candidates(inputs, rows, self.upstream))
        return self.classifier.predict(Inputs(features=features), np.arange(len(rows)))

    def out_of_range(self, inputs: Inputs) -> np.ndarray | bool:
        """By over half the range."""
        assert inputs.features is not None
        ranges = self.kept.ranges.items()
        far = [abs(inputs.features[name] - (low + high) / 2) > high - low for name, (low, high) in ranges]
        return np.any(far, axis=0)

    def weights(self) -> Weights:
        statistics = {name: torch.tensor(getattr(self.kept, name)) for name in _STATISTICS}
        return self.classifier.weights() | statistics

    def facts(self) -> Facts:
        own = self.classifier.facts()
        extractor = self.upstream.facts().get("parameters", 0) if self.upstream else 0
        note = "In at least one fold no feature passed the selection, so the strongest was kept."
        return own | {
            "parameters": own["parameters"] + extractor,
            "kept_features": self.kept.names,
            "candidates": self.kept.candidates,
            "fell_back": self.kept.fell_back,
            "ranges": self.kept.ranges,
            "notes": [note] if self.kept.fell_back else [],
        }


class DescriptorLearner(Learner):
    """It keeps no state: starting again is quick, and gives the same model."""

    def __init__(self, kept: Kept, classifier: Learner, upstream: Model | None) -> None:
        self.kept, self.classifier, self.upstream = kept, classifier, upstream
        self.epochs = classifier.epochs

    @property
    def finished(self) -> bool:
        return self.classifier.finished

    def train_epoch(self) -> Steps[Epoch]:
        return self.classifier.train_epoch()

    def model(self) -> Model:
        return DescriptorModel(self.kept, self.classifier.model(), self.upstream)


def _candidates(inputs: Inputs, rows: np.ndarray, upstream: Model | None) -> pd.DataFrame:
    assert inputs.features is not None
    frame = inputs.features.iloc[rows].reset_index(drop=True)
    if upstream is None:
        return frame
    return frame.join(pd.DataFrame(upstream.embed(inputs, rows), dtype=float).add_prefix(LEARNED))
