"""A run's learner, set up on its fold and advanced an epoch at a time."""

import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from hctnet_ray.config.keys import nested
from hctnet_ray.files import fingerprint
from hctnet_ray.methods.interface import Fold, Inputs, Learner, Model
from hctnet_ray.methods.registry import method_of
from hctnet_ray.runs.run import Run, Sources
from hctnet_ray.runs.saved_model import load_model
from hctnet_ray.runs.start import use_code
from hctnet_ray.runs.tasks import Row
from hctnet_ray.runs.validation import validation_scores
from hctnet_ray.training.streams import Steps, Stream
from hctnet_ray.training.team import Team


def open_inputs(sources: Sources) -> Inputs:
    return Inputs(
        np.load(sources.store, mmap_mode="r") if sources.store else None,
        pd.read_parquet(sources.features) if sources.features else None,
    )


def load_run_model(run: Run, device: torch.device) -> Model:
    """Load a finished run's saved model onto `device`."""
    parts = [run, *filter(None, [run.upstream])]
    for part in parts:
        use_code(part.start)
    return load_model(run.folder.model, device, [part.entry.method for part in parts])


def memo_folder(run: Run, device: torch.device) -> Path | None:
    """Name the folder for what a run's starting weights make of its store, which all folds share."""
    if not (run.sources.store and run.start.weights):
        return None
    entry, store = run.entry, run.sources.store
    network = entry.method, entry.spec.revision, version("timm"), nested(entry.effective()).get("model")
    return store.with_name(
        fingerprint(store.stem, run.start.digest, network, entry.train.flip_test, device.type)
    )


@dataclass
class Fit:
    """A run's learner, and the scores of its epochs so far."""

    fold: Fold
    learner: Learner
    curves: list[Row]

    @classmethod
    def begin(cls, run: Run, stream: Stream, team: Team = Team()) -> "Fit":
        use_code(run.start)
        labels, known = np.full(len(run.scans), -1), np.concatenate([run.train, run.validation])
        labels[known] = run.labels(known)
        fold = Fold(
            open_inputs(run.sources),
            run.train,
            run.validation,
            labels,
            len(run.classes),
            run.seed,
            stream.device,
            upstream=load_run_model(run.upstream, stream.device) if run.upstream else None,
            chosen=[before.folder.read_facts() for before in run.folds_before],
            start=run.start.weights,
            memo=memo_folder(run, stream.device),
            team=team,
            stream=stream,
        )
        return cls(fold, method_of(run.entry).learner(fold), [])

    def advance(self) -> Steps[Row]:
        """Train and validate one more epoch."""
        began = time.perf_counter()
        epoch = yield from self.learner.train_epoch()
        seconds = time.perf_counter() - began
        row: Row = {
            "epoch": len(self.curves) + 1,
            "train_loss": epoch.train_loss,
            "lr": epoch.lr,
            "seconds": seconds,
            "images_per_s": len(self.fold.train) / seconds,
        }
        row |= validation_scores(self.fold.labels[self.fold.validation], epoch.validation)
        self.curves.append(row)
        return row
