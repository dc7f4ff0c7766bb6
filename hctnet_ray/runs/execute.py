"""Carries out one run: learns epoch by epoch from its last checkpoint, then scores and saves."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from hctnet_ray.config.keys import nested
from hctnet_ray.evaluation.metrics import confusion
from hctnet_ray.files import fingerprint, write_json
from hctnet_ray.methods.interface import Fold, Inputs, Learner, Model
from hctnet_ray.methods.registry import method_of
from hctnet_ray.runs.checkpoint import Checkpoints
from hctnet_ray.runs.events import Events
from hctnet_ray.runs.folder import FORMAT
from hctnet_ray.runs.run import Run, Sources
from hctnet_ray.runs.saved_model import load_model, save_model
from hctnet_ray.runs.start import use_code
from hctnet_ray.runs.validation import validation_scores
from hctnet_ray.training.devices import describe
from hctnet_ray.training.team import Team

Row = dict[str, Any]  # one epoch of the curves


def open_inputs(sources: Sources) -> Inputs:
    return Inputs(
        np.load(sources.store, mmap_mode="r") if sources.store else None,
        pd.read_parquet(sources.features) if sources.features else None,
    )


def model_of(run: Run, device: torch.device) -> Model:
    """Of a finished run."""
    parts = [run, *filter(None, [run.upstream])]
    for part in parts:
        use_code(part.start)
    return load_model(run.folder.model, device, [part.entry.method for part in parts])


def _memo(run: Run, device: torch.device) -> Path | None:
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
    def begin(cls, run: Run, device: torch.device, team: Team = Team()) -> "Fit":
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
            device,
            upstream=model_of(run.upstream, device) if run.upstream else None,
            chosen=[before.folder.read_facts() for before in run.folds_before],
            start=run.start.weights,
            memo=_memo(run, device),
            team=team,
        )
        return cls(fold, method_of(run.entry).learner(fold), [])

    def advance(self) -> Row:
        """Train and validate one more epoch."""
        began = time.perf_counter()
        epoch = self.learner.train_epoch()
        seconds = time.perf_counter() - began
        row: Row = {
            "epoch": len(self.curves) + 1,
            "train_loss": epoch.train_loss,
            "lr": epoch.lr,
            "seconds": seconds,
            "images_per_s": len(self.fold.train) / seconds,
        }
        row |= validation_scores(self.fold, epoch.validation)
        self.curves.append(row)
        return row


def execute(
    run: Run, device: torch.device, stored: Callable[[], None] = lambda: None, team: Team = Team()
) -> None:
    """`stored` is called, on another thread, each time that an epoch is safely in the run's folder."""
    if team.leaders(lambda: run.folder.finished):  # its worker died just before it could say so
        return
    folder, fit = run.folder, Fit.begin(run, device, team)
    checkpoints = Checkpoints(folder.checkpoints)
    if saved := team.leaders(checkpoints.latest):
        fit.learner.resume(saved["learner"])
        fit.curves = saved["curves"]
    del saved
    if not team.leads:
        while not fit.learner.finished:
            fit.advance()
        return

    def announce(curves: list[Row]) -> None:
        write_json(folder.curves, curves)
        stored()

    write_json(folder.curves, fit.curves)
    with Events(run.events, fit.curves) as events, checkpoints:
        while not fit.learner.finished:
            events.add_epoch(fit.advance())
            state = fit.learner.state()
            content = state and {"learner": state, "curves": fit.curves}
            checkpoints.save(len(fit.curves), content, partial(announce, list(fit.curves)))
        model, began, answers = fit.learner.model(), time.perf_counter(), {}
        for role, rows in ("validation", run.validation), ("test", run.test):
            if len(rows):
                answers[role] = probabilities = model.predict(fit.fold.inputs, rows)
                folder.write_predictions(run.predictions(rows, probabilities), role)
                counts = confusion(run.labels(rows), probabilities.argmax(1), len(run.classes))
                events.add_scores(role, counts, run.classes, len(fit.curves))
        scoring = time.perf_counter() - began
    save_model(run, model, fit.fold.inputs, answers)
    record = {
        "format": FORMAT,
        "method": run.entry.method,
        "settings": nested(run.entry.effective()),
        "fold": run.fold,
        "repeat": run.repeat,
        "facts": model.facts(),
        "hardware": describe(device),
        "seconds": {"training": sum(row["seconds"] for row in fit.curves), "scoring": scoring},
    }
    folder.error.unlink(missing_ok=True)
    write_json(folder.record, record)
    checkpoints.clear()
