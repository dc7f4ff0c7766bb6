"""Carries out one run: learns epoch by epoch from its last checkpoint, then scores and saves."""

import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from hctnet_ray.config.keys import nested
from hctnet_ray.evaluation.metrics import confusion
from hctnet_ray.files import write_json, write_text
from hctnet_ray.methods.interface import Fold, Inputs, Learner, Model
from hctnet_ray.methods.registry import method_of
from hctnet_ray.runs.checkpoint import load_checkpoint, save_checkpoint
from hctnet_ray.runs.events import Events
from hctnet_ray.runs.folder import FORMAT
from hctnet_ray.runs.run import Run, Sources
from hctnet_ray.runs.saved_model import load_model, save_model
from hctnet_ray.runs.start import use_code
from hctnet_ray.runs.validation import validation_scores
from hctnet_ray.training.devices import describe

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


@dataclass
class Fit:
    """A run's learner, and the scores of its epochs so far."""

    fold: Fold
    learner: Learner
    curves: list[Row]

    @classmethod
    def begin(cls, run: Run, device: torch.device) -> "Fit":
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


def attempt(run: Run, device: torch.device, report: Callable[[Row], None] = lambda row: None) -> None:
    """`execute`, with an exception kept in the run's folder, so that other runs go on."""
    try:
        execute(run, device, report)
    except Exception:
        write_text(run.folder.error, traceback.format_exc())


def execute(run: Run, device: torch.device, report: Callable[[Row], None] = lambda row: None) -> None:
    """`report` hears of each epoch once it is safely stored."""
    folder, fit = run.folder, Fit.begin(run, device)
    if saved := load_checkpoint(folder.checkpoint, device):
        fit.learner.resume(saved["learner"])
        fit.curves = saved["curves"]
    write_json(folder.curves, fit.curves)
    with Events(run.study / "tensorboard" / run.entry.label / run.place, fit.curves) as events:
        while not fit.learner.finished:
            row = fit.advance()
            if not fit.learner.finished and (state := fit.learner.state()):
                save_checkpoint(folder.checkpoint, {"learner": state, "curves": fit.curves})
            write_json(folder.curves, fit.curves)
            events.add_epoch(row)
            report(row)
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
    write_json(folder.record, record)
    folder.checkpoint.unlink(missing_ok=True)
    folder.error.unlink(missing_ok=True)
